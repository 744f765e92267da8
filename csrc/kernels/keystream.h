// AES-128 in counter mode on the processor's own AES instructions.
//
// A Cipher gives `V`, a vector of whole blocks, `broadcast` of one block to it, and `round`, where
// round 0 is the first addition of the key.
#pragma once

#include "kernels/vector.h"

namespace secinfer {
namespace {

template <class Cipher, int kVectors>
SECINFER_INLINE void encrypt_blocks(const uint8_t* round_keys, typename Cipher::V (&blocks)[kVectors]) {
  SECINFER_UNROLL
  for (int round = 0; round <= kAesRounds; ++round) {
    const auto key = Cipher::broadcast(round_keys + round * kBlockBytes);
    SECINFER_UNROLL
    for (auto& block : blocks) block = Cipher::round(round, block, key);
  }
}

// For an `Aes` as garbling.h describes.
template <class Aes>
void encrypt_in_place(const uint8_t* round_keys, void* data, int64_t count) {
  using V = typename Aes::V;
  V blocks[Aes::kVectors];
  static_assert(kEncryptedBlocks * kBlockBytes % sizeof blocks == 0);
  auto* at = static_cast<uint8_t*>(data);
  for (const uint8_t* end = at + count * kBlockBytes; at < end; at += sizeof blocks) {
    SECINFER_UNROLL
    for (int v = 0; v < Aes::kVectors; ++v) blocks[v] = load<V>(at + v * sizeof(V));
    Aes::encrypt(round_keys, blocks);
    SECINFER_UNROLL
    for (int v = 0; v < Aes::kVectors; ++v) store<V>(at + v * sizeof(V), blocks[v]);
  }
}

template <class Cipher, int kRows>
SECINFER_INLINE void encrypt_rows(const uint8_t* round_keys, typename Cipher::V& counter, uint8_t* out) {
  using V = typename Cipher::V;
  constexpr int kVectors = kRows * kRowBytes / sizeof(V);
  const uint64_t increment[2] = {sizeof(V) / kBlockBytes, 0};
  const V step = Cipher::broadcast(increment);
  V blocks[kVectors];
  SECINFER_UNROLL
  for (V& block : blocks) {
    block = counter;
    counter += step;
  }
  encrypt_blocks<Cipher>(round_keys, blocks);
  SECINFER_UNROLL
  for (int v = 0; v < kVectors; ++v) store<V>(out + v * sizeof(V), blocks[v]);
}

template <class Cipher>
void keystream(Stream stream, uint64_t first_row, int64_t rows, void* output) {
  using V = typename Cipher::V;
  constexpr int kBlocks = sizeof(V) / kBlockBytes;
  V counter;
  SECINFER_UNROLL
  for (int block = 0; block < kBlocks; ++block) {
    counter[2 * block] = first_row * kRowBlocks + block;
    counter[2 * block + 1] = stream.nonce;
  }
  // Eight vectors in flight hide the latency of a round.
  auto* out = static_cast<uint8_t*>(output);
  for (; rows >= kBlocks; rows -= kBlocks, out += kBlocks * kRowBytes) {
    encrypt_rows<Cipher, kBlocks>(stream.round_keys, counter, out);
  }
  for (; rows > 0; --rows, out += kRowBytes) encrypt_rows<Cipher, 1>(stream.round_keys, counter, out);
}

}  // namespace
}  // namespace secinfer
