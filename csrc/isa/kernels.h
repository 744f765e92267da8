// The kernels of each instruction set, and the choice between them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <string>
#include <type_traits>
#include <vector>

#include "garbling/job.h"
#include "jobs.h"
#include "kernels/transform_table.h"
#include "macros.h"

namespace secinfer {

struct PatchKernels {
  void (*spread)(const ConvJob& job, const PatchBlock& block);
  // Some panels of the outputs, once the block's inputs have been spread.
  void (*collect)(const ConvJob& job, const PatchBlock& block, Span panels);
};

struct ConvKernels {
  int64_t pixels;  // the most in a PixelTile
  int64_t panels;  // the most that a kernel takes at once
  void (*convolve)(const ConvJob& job, const PixelTile* tiles, int64_t count, int64_t group, Span panels);
  PatchKernels patches[kPatchKinds];
};

struct RingKernels {
  ConvKernels conv;
  // For 32-bit inputs. A 32-bit ring takes each word for two signed halves, and adds their products; it has
  // no patches. A 64-bit ring's weights must fit 32 signed bits.
  const ConvKernels* narrow_conv;
  // Whether any element left its range.
  bool (*rescale)(const RescaleJob& job, Span elements);
  void (*run_stage)(const StageJob& job, Span tiles, StageScratch& scratch);
  void (*gather)(const void* in, int64_t in_size, const int32_t* index, int64_t terms, int64_t size,
                 Span part, void* out);
};

struct VectorKernels {
  RingKernels ring32, ring64;
  const TransformKernels* transform;
};

constexpr int kEncryptedBlocks = 16;

struct ResidueJob;
struct DigitConvJob;

struct CryptoKernels {
  Keystream keystream;
  // In place, on a multiple of kEncryptedBlocks.
  void (*encrypt)(const uint8_t* round_keys, void* blocks, int64_t count);
  // The sum of the carry-less products a[i] * b[i], low half first. `count` is even.
  CarrylessDot carryless_dot;
  void (*run_garbled)(const GateJob& job, Span tiles);
  void (*run_residues)(const ResidueJob& job, Span tiles, void* registers);
};

struct DigitKernels {
  void (*convolve)(const DigitConvJob& job, Span rows, int64_t group, uint8_t* patches);
  // out = to + factor x, modulo the prime.
  void (*add)(const uint8_t* to, const uint8_t* x, uint16_t factor, uint16_t prime, int64_t count,
              uint8_t* out);
};

struct InstructionSet {
  std::string name;
  VectorKernels vector;
  CryptoKernels crypto;
  DigitKernels digits;

  const RingKernels& ring(int64_t word_bytes) const {
    return word_bytes == 4 ? vector.ring32 : vector.ring64;
  }
};

// Those that this processor runs, slowest first.
const std::vector<InstructionSet>& instruction_sets();
const InstructionSet& instruction_set();
void use_instruction_set(int64_t position);

// Constant-time, on any processor.
void expand_aes_key(const uint8_t* key, uint8_t* round_keys);

extern const ConvKernels kAvx2Pairs, kAvx2Widening;
extern const VectorKernels kPortableVectors, kAvx2Vectors, kAvx512Vectors;
extern const CryptoKernels kPortableCrypto, kAesNiCrypto, kVaes256Crypto, kVaes512Crypto, kArmCrypto;
extern const DigitKernels kPortableDigits, kAvx2Digits, kVnniDigits;

}  // namespace secinfer

// Code between these two is compiled for the named features. Every standard header comes before it, and
// all that it defines is in an unnamed namespace, so nothing that other files share needs those features.
#if defined(__clang__)
#define SECINFER_BEGIN_TARGET(features) \
  SECINFER_PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define SECINFER_END_TARGET SECINFER_PRAGMA(clang attribute pop)
#else
#define SECINFER_BEGIN_TARGET(features) \
  SECINFER_PRAGMA(GCC push_options) SECINFER_PRAGMA(GCC target(features))
#define SECINFER_END_TARGET SECINFER_PRAGMA(GCC pop_options)
#endif
