// AES-128 for a GPU thread, by a table in shared memory.
//
// Secrets choose the entries, but each thread of a warp has a copy in a bank of its own, so every lookup
// takes the same time.
#pragma once

#include "items.h"
#include "kernels/aes_field.h"

namespace secinfer {

// What a byte in the top row adds to its column after SubBytes and MixColumns: (2s, s, s, 3s).
struct AesColumns {
  uint32_t of[256];
};

constexpr AesColumns tabulate_aes() {
  AesColumns columns{};
  for (uint32_t first = 0; first < 256; first += 32) {
    BytePlanes<uint32_t> planes{};
    for (int k = 0; k < 8; ++k) {
      for (uint32_t i = 0; i < 32; ++i) planes.bit[k] |= ((first + i) >> k & 1) << i;
    }
    planes = substitute(planes);
    for (int i = 0; i < 32; ++i) {
      uint32_t s = 0;
      for (int k = 0; k < 8; ++k) s |= (planes.bit[k] >> i & 1) << k;
      const uint32_t twice = s << 1 ^ (s >> 7) * 0x11b;
      columns.of[first + i] = twice | s << 8 | s << 16 | (twice ^ s) << 24;
    }
  }
  return columns;
}

SECINFER_DEVICE_TABLE AesColumns kAesColumns = tabulate_aes();

struct AesTable {
  uint32_t banks[256][32];
};

// Every thread of the block must call this, because they fill the table together.
SECINFER_DEVICE const AesTable& load_aes_table() {
  AesTable& table = shared_memory<AesTable>();
  for (int entry = thread_index() / 32; entry < 256; entry += kBlockThreads / 32) {
    table.banks[entry][thread_index() % 32] = kAesColumns.of[entry];
  }
  sync_block();
  return table;
}

inline void check_key_alignment(const uint8_t* round_keys, int64_t stride = 0) {
  STD_TORCH_CHECK(is_aligned(round_keys) && stride % sizeof(Chunk) == 0, "round_keys must be aligned");
}

class Aes {
 public:
  SECINFER_DEVICE Aes(const AesTable& table, const uint8_t* round_keys) : table_(table) {
    SECINFER_DEVICE_UNROLL
    for (int round = 0; round <= kAesRounds; ++round)
      keys_[round] = reinterpret_cast<const Chunk*>(round_keys)[round];
  }

  SECINFER_DEVICE Chunk encrypt(Chunk block) const {
    SECINFER_DEVICE_UNROLL
    for (int c = 0; c < 4; ++c) block.words[c] ^= keys_[0].words[c];
    SECINFER_DEVICE_UNROLL
    for (int round = 1; round <= kAesRounds; ++round) {
      Chunk next;
      SECINFER_DEVICE_UNROLL
      for (int c = 0; c < 4; ++c) {
        next.words[c] = keys_[round].words[c];
        SECINFER_DEVICE_UNROLL
        for (int row = 0; row < 4; ++row) {
          const uint32_t column =
              table_.banks[block.words[(c + row) % 4] >> 8 * row & 0xff][thread_index() % 32];
          next.words[c] ^= round < kAesRounds ? turn(column, row) : (column >> 8 & 0xff) << 8 * row;
        }
      }
      block = next;
    }
    return block;
  }

  // One block of the stream that the CPU's keystream gives for this nonce.
  SECINFER_DEVICE Chunk stream_block(uint64_t nonce, uint64_t counter) const {
    return encrypt({{static_cast<uint32_t>(counter), static_cast<uint32_t>(counter >> 32),
                     static_cast<uint32_t>(nonce), static_cast<uint32_t>(nonce >> 32)}});
  }

 private:
  SECINFER_DEVICE static uint32_t turn(uint32_t column, int rows) {
    return pick_bytes(column, column, 0x32103210 >> 4 * (4 - rows) & 0xffff);
  }

  const AesTable& table_;
  Chunk keys_[kAesRounds + 1];
};

}  // namespace secinfer
