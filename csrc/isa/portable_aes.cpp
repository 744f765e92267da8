// AES (FIPS 197) and carry-less products with no table and no special instruction, in constant time.
#include <array>

#include "kernels/aes_field.h"
#include "kernels/garbling.h"
#include "kernels/residues.h"
#include "kernels/vector.h"
#include "ops/field.h"

namespace secinfer {
namespace {

// A row of eight blocks, bitsliced: bit j of byte i of plane k is bit k of byte i of block j.
using Plane = uint32_t __attribute__((vector_size(kBlockBytes)));  // a lane is a column of the state
using Bytes = Vector<uint8_t, kBlockBytes>;
using Planes = BytePlanes<Plane>;

// Blocks to planes, and back.
void transpose(Planes& p) {
  for (int distance = 1; distance < 8; distance *= 2) {
    const uint32_t mask = ~0U / ((1U << distance) + 1);
    for (int k = 0; k < 8; ++k) {
      if (k & distance) continue;
      const Plane moved = ((p.bit[k] >> distance) ^ p.bit[k + distance]) & mask;
      p.bit[k + distance] ^= moved;
      p.bit[k] ^= moved << distance;
    }
  }
}

void shift_rows(Planes& state) {
  for (Plane& p : state.bit) {
    p = (p & 0xffU) | (Plane{p[1], p[2], p[3], p[0]} & 0xff00U) |
        (Plane{p[2], p[3], p[0], p[1]} & 0xff0000U) | (Plane{p[3], p[0], p[1], p[2]} & 0xff000000U);
  }
}

SECINFER_INLINE Plane rows_below(Plane p, int rows) {
  return p >> 8 * rows | p << (32 - 8 * rows);
}

// Each byte becomes x (a + b) + b + (c + d), where b, c and d follow a down its column.
void mix_columns(Planes& state) {
  Plane terms[15] = {};
  for (int k = 0; k < 8; ++k) {
    const Plane b = rows_below(state.bit[k], 1), pair = state.bit[k] ^ b;
    terms[k + 1] ^= pair;
    terms[k] ^= b ^ rows_below(pair, 2);
  }
  state = reduce(terms);
}

void add_key(Planes& state, const uint8_t* round_key) {
  const auto key = load<Bytes>(round_key);
  for (int k = 0; k < 8; ++k) state.bit[k] ^= Plane(Bytes{} - (key >> k & 1));
}

void encrypt_row(const uint8_t* round_keys, Planes& state) {
  transpose(state);
  add_key(state, round_keys);
  for (int64_t round = 1; round <= kAesRounds; ++round) {
    state = substitute(state);
    shift_rows(state);
    if (round < kAesRounds) mix_columns(state);
    add_key(state, round_keys + round * kBlockBytes);
  }
  transpose(state);
}

struct BitslicedAes {
  using V = Vector<uint64_t, kBlockBytes>;
  static constexpr int kVectors = kRowBlocks;

  static SECINFER_INLINE V broadcast(const void* block) { return load<V>(block); }

  static void encrypt(const uint8_t* round_keys, V (&blocks)[kVectors]) {
    auto state = load<Planes>(blocks);
    encrypt_row(round_keys, state);
    store(blocks, state);
  }
};

void keystream(Stream stream, uint64_t first_row, int64_t rows, void* out) {
  for (int64_t row = 0; row < rows; ++row) {
    Planes state;
    for (int block = 0; block < kRowBlocks; ++block) {
      const std::array<uint64_t, 2> counter{(first_row + row) * kRowBlocks + block, stream.nonce};
      state.bit[block] = load<Plane>(counter.data());
    }
    encrypt_row(stream.round_keys, state);
    std::memcpy(static_cast<uint8_t*>(out) + row * kRowBytes, &state, kRowBytes);
  }
}

uint32_t substitute_word(uint32_t word) {
  Planes planes;
  for (int k = 0; k < 8; ++k) planes.bit[k] = Plane{word >> k};
  planes = substitute(planes);
  uint32_t result = 0;
  for (int k = 0; k < 8; ++k) result |= (planes.bit[k][0] & 0x01010101U) << k;
  return result;
}

}  // namespace

void expand_aes_key(const uint8_t* key, uint8_t* round_keys) {
  uint32_t words[kRoundKeyBytes / 4];
  std::memcpy(words, key, kBlockBytes);
  uint32_t round_constant = 1;
  for (int i = 4; i < kRoundKeyBytes / 4; ++i) {
    uint32_t word = words[i - 1];
    if (i % 4 == 0) {
      word = substitute_word(word >> 8 | word << 24) ^ round_constant;
      round_constant = round_constant << 1 ^ (round_constant >> 7) * 0x11b;
    }
    words[i] = words[i - 4] ^ word;
  }
  std::memcpy(round_keys, words, kRoundKeyBytes);
}

const CryptoKernels kPortableCrypto{keystream, encrypt_in_place<BitslicedAes>, carryless_dot_by_bits,
                                    run_garbled<BitslicedAes>, run_residues<BitslicedAes>};

}  // namespace secinfer
