// The CPU's lanes for garbling/program.h: enough elements at once to hide the latency of AES.
//
// An `Aes` gives `V`, `broadcast` of one block to it, `kVectors`, and `encrypt` of that many in place.
#pragma once

#include "garbling/program.h"
#include "kernels/bits.h"
#include "kernels/keystream.h"

namespace secinfer {
namespace {

// The processor's own AES instructions, from a Cipher as keystream.h describes.
template <class Cipher>
struct HardwareAes : Cipher {
  using V = typename Cipher::V;
  static constexpr int kVectors = std::min<int>(8, kTableRowBytes / sizeof(V));

  static SECINFER_INLINE void encrypt(const uint8_t* round_keys, V (&blocks)[kVectors]) {
    encrypt_blocks<Cipher>(round_keys, blocks);
  }
};

template <class Aes>
class VectorLanes {
 public:
  using V = typename Aes::V;
  static constexpr int kVectors = Aes::kVectors;
  static constexpr int kBlocks = sizeof(V) / kLabelBytes;
  static constexpr int kElements = kVectors * kBlocks;
  using W = Wire<VectorLanes>;

  VectorLanes(const GateJob& job, int64_t first)
      : job_(job),
        first_tweak_(job.first_tweak),
        first_(first),
        count_(std::clamp<int64_t>(job.elements - first, 0, kElements)),
        table_(table_column(job, first)) {
    for (int e = 0; e < kElements; ++e) positions_[e / kBlocks][e % kBlocks * 2] = first + e;
  }

  SECINFER_INLINE void encrypt(V (&blocks)[kVectors]) const { Aes::encrypt(job_.round_keys, blocks); }

  static SECINFER_INLINE V colour(V blocks) {
    const V low = V{} - (blocks & 1);
    V mask;
    SECINFER_UNROLL
    for (int half = 0; half < 2 * kBlocks; ++half) mask[half] = low[half & ~1];
    return mask;
  }

  SECINFER_INLINE V tweak(uint64_t number, int v) const {
    V upper{};
    SECINFER_UNROLL
    for (int block = 0; block < kBlocks; ++block) upper[2 * block + 1] = ~uint64_t{0};
    return positions_[v] | (upper & (first_tweak_ + number));
  }

  SECINFER_INLINE V offset(int plane) const { return Aes::broadcast(job_.offset + plane * kLabelBytes); }
  SECINFER_INLINE V read(int64_t row, int v) const { return secinfer::load<V>(cell(row, v)); }
  SECINFER_INLINE void write(int64_t row, int v, V blocks) const { secinfer::store<V>(cell(row, v), blocks); }

  W load(int number, int index_row) const {
    W wire{};
    for (int64_t e = 0; e < count_; ++e) {
      if (const uint8_t* block = wire_source(job_, number, index_row, first_ + e)) {
        std::memcpy(block_of(wire, e), block, kLabelBytes);
      }
    }
    return wire;
  }

  void store(int number, const W& wire) const {
    if (count_ > 0) copy<kLabelBytes>(wire_target(job_, number, first_), &wire);
  }

  W public_bit(int index_row, int bit) const {
    W wire{};
    for (int64_t e = 0; e < count_; ++e) {
      std::memset(block_of(wire, e), -(index_at(job_, index_row, first_ + e) >> bit & 1), kLabelBytes);
    }
    return wire;
  }

  void load_label(W* label, int planes) const {
    job_.in_word_bytes == 4 ? load_digits<uint32_t>(label, planes) : load_digits<uint64_t>(label, planes);
  }

  void store_label(const W* label, int planes) const {
    job_.out_word_bytes == 4 ? store_digits<uint32_t>(label, planes) : store_digits<uint64_t>(label, planes);
  }

 private:
  // The digits of each element, in squares of as many digits as a word has bits.
  template <class Word>
  struct Digits {
    static constexpr int kSquares = kLabelDigits / kWordBits<Word>;
    alignas(V) Word at[kSquares][kWordBits<Word>][kElements] = {};

    void transpose_squares() {
      using Column = Vector<Word, sizeof(V)>;
      constexpr int kStride = kElements * sizeof(Word) / sizeof(Column);
      for (auto& square : at) {
        auto* columns = reinterpret_cast<Column*>(square);
        for (int c = 0; c < kStride; ++c) transpose<Word, kStride>(columns + c, columns + c);
      }
    }
  };

  template <class Word>
  __attribute__((noinline)) void load_digits(W* label, int planes) const {
    Digits<Word> digits;
    const Word* in = static_cast<const Word*>(job_.digits_in) + std::min(first_, job_.elements);
    for (int d = 0; d < kLabelDigits; ++d) {
      copy<sizeof(Word)>(digits.at[d / kWordBits<Word>][d % kWordBits<Word>], in + d * job_.elements);
    }
    digits.transpose_squares();
    for (int plane = 0; plane < planes; ++plane) {
      Word blocks[kElements][digits.kSquares];
      for (int e = 0; e < kElements; ++e) {
        for (int square = 0; square < digits.kSquares; ++square)
          blocks[e][square] = digits.at[square][plane][e];
      }
      std::memcpy(&label[plane], blocks, sizeof blocks);
    }
  }

  template <class Word>
  __attribute__((noinline)) void store_digits(const W* label, int planes) const {
    Digits<Word> digits;
    for (int plane = 0; plane < planes; ++plane) {
      Word blocks[kElements][digits.kSquares];
      std::memcpy(blocks, &label[plane], sizeof blocks);
      for (int e = 0; e < kElements; ++e) {
        for (int square = 0; square < digits.kSquares; ++square)
          digits.at[square][plane][e] = blocks[e][square];
      }
    }
    digits.transpose_squares();
    Word* out = static_cast<Word*>(job_.digits_out) + std::min(first_, job_.elements);
    for (int d = 0; d < kLabelDigits; ++d) {
      copy<sizeof(Word)>(out + d * job_.elements, digits.at[d / kWordBits<Word>][d % kWordBits<Word>]);
    }
  }

  // kBytes for each element there is. A full set of lanes takes no call.
  template <size_t kBytes>
  SECINFER_INLINE void copy(void* to, const void* from) const {
    count_ == kElements ? std::memcpy(to, from, kElements * kBytes) : std::memcpy(to, from, count_ * kBytes);
  }

  static SECINFER_INLINE uint8_t* block_of(W& wire, int64_t element) {
    return reinterpret_cast<uint8_t*>(&wire) + element * kLabelBytes;
  }

  SECINFER_INLINE uint8_t* cell(int64_t row, int v) const {
    return table_ + row * kTableRowBytes + v * sizeof(V);
  }

  const GateJob& job_;
  const uint64_t first_tweak_;
  const int64_t first_, count_;
  uint8_t* const table_;
  V positions_[kVectors] = {};
};

template <class Aes>
void run_garbled(const GateJob& job, Span tiles) {
  using Lanes = VectorLanes<Aes>;
  const int64_t end = job.first + tiles.end * kTableTile;
  for (int64_t first = job.first + tiles.begin * kTableTile; first < end; first += Lanes::kElements) {
    const Lanes lanes(job, first);
    job.offset ? run_gates<Garbler>(job, lanes) : run_gates<Evaluator>(job, lanes);
  }
}

}  // namespace
}  // namespace secinfer
