// The CPU's lanes for residues/program.h: one digit of 8 or 16 elements fills a vector.
#pragma once

#if defined(__x86_64__)
#include <immintrin.h>
#endif

#include "kernels/garbling.h"
#include "residues/program.h"

namespace secinfer {
namespace {

// The operations that the compiler's generic vectors lack.
template <int kElements, bool kTwoHalves = kElements == 16>
struct WordOps {
  using D = Vector<uint16_t, 2 * kElements>;
  using Bytes = Vector<uint8_t, kElements>;

  static SECINFER_INLINE D high(D a, D b) {
#if defined(__x86_64__)
    return D(_mm_mulhi_epu16(__m128i(a), __m128i(b)));
#else
    for (int lane = 0; lane < kElements; ++lane) a[lane] = uint32_t{a[lane]} * b[lane] >> 16;
    return a;
#endif
  }
  static SECINFER_INLINE D zip_low(D a, D b) { return D{a[0], b[0], a[1], b[1], a[2], b[2], a[3], b[3]}; }
  static SECINFER_INLINE D zip_high(D a, D b) { return D{a[4], b[4], a[5], b[5], a[6], b[6], a[7], b[7]}; }
  static SECINFER_INLINE D widen(Bytes bytes) { return __builtin_convertvector(bytes, D); }
  static SECINFER_INLINE Bytes narrow(D words) { return __builtin_convertvector(words, Bytes); }
};

#if defined(__x86_64__)
// Each half zips by itself, so the lower one holds the even elements and the upper one the odd.
template <int kElements>
struct WordOps<kElements, true> {
  using D = Vector<uint16_t, 2 * kElements>;
  using Bytes = Vector<uint8_t, kElements>;

  static SECINFER_INLINE D high(D a, D b) { return D(_mm256_mulhi_epu16(__m256i(a), __m256i(b))); }
  static SECINFER_INLINE D zip_low(D a, D b) { return D(_mm256_unpacklo_epi16(__m256i(a), __m256i(b))); }
  static SECINFER_INLINE D zip_high(D a, D b) { return D(_mm256_unpackhi_epi16(__m256i(a), __m256i(b))); }
  static SECINFER_INLINE D widen(Bytes bytes) {
    return D(_mm256_set_m128i(_mm_srli_epi16(__m128i(bytes), 8), __m128i(bytes))) & 0xff;
  }
  static SECINFER_INLINE Bytes narrow(D words) {
    return Bytes(_mm256_castsi256_si128(__m256i(words)) | _mm256_extracti128_si256(__m256i(words << 8), 1));
  }
};
#endif

template <class Aes>
class DigitLanes : public VectorLanes<Aes>, public WordOps<VectorLanes<Aes>::kElements> {
 public:
  static constexpr int kElements = VectorLanes<Aes>::kElements;
  using Ops = WordOps<kElements>;
  using D = typename Ops::D;
  using Label = D*;
  using W = Wire<DigitLanes>;

  DigitLanes(const ResidueJob& job, int64_t first, void* registers)
      : VectorLanes<Aes>(job.layer, first),
        job_(job),
        first_(first),
        count_(std::clamp<int64_t>(job.layer.elements - first, 0, kElements)),
        table_(table_column(job.layer, first)),
        registers_(static_cast<D*>(registers)) {}

  static SECINFER_INLINE D all(int word) { return D{} + static_cast<uint16_t>(word); }
  static SECINFER_INLINE D least(D a, D b) { return a < b ? a : b; }
  static SECINFER_INLINE D same(D a, D b) { return D(a == b); }

  static SECINFER_INLINE const LabelFormat& modulus(int prime) { return kLabelFormats.of[prime]; }
  SECINFER_INLINE D offset_digit(int prime, int digit) const {
    return all(job_.offsets[prime * kLabelDigits + digit]);
  }

  static SECINFER_INLINE void to_words(const W& wire, D* words) {
    transpose_words(reinterpret_cast<const D*>(&wire), words);
  }

  static SECINFER_INLINE W to_wire(const D* words) {
    W wire;
    transpose_words(words, reinterpret_cast<D*>(&wire));
    return wire;
  }

  SECINFER_INLINE W pick(int64_t row, int64_t stride, D colour, int colours) const {
    W wire;
    if (colours == 2) {
      const D words[kBlockWords] = {colour};
      wire = to_wire(words);
      for (int v = 0; v < Aes::kVectors; ++v) wire.at[v] = this->colour(wire.at[v]) & this->read(row, v);
      return wire;
    }
    static constexpr uint8_t kNoRow[kLabelBytes] = {};
    const uint8_t* rows = table_ + row * kTableRowBytes;
    SECINFER_UNROLL
    for (int e = 0; e < kElements; ++e) {
      const uint32_t later = colour[lane_of(e)] - 1U;
      const uint8_t* cell = rows + later * stride * kTableRowBytes + e * kLabelBytes;
      std::memcpy(reinterpret_cast<uint8_t*>(&wire) + e * kLabelBytes, later < colours - 1U ? cell : kNoRow,
                  kLabelBytes);
    }
    return wire;
  }

  SECINFER_INLINE Label label(int word) const { return registers_ + word; }

  // A register is aligned for digits, which may be narrower than the vectors of blocks.
  SECINFER_INLINE W wire(int word) const {
    W wire;
    SECINFER_UNROLL
    for (int v = 0; v < Aes::kVectors; ++v) wire.at[v] = secinfer::load<typename Aes::V>(vector_at(word, v));
    return wire;
  }

  SECINFER_INLINE void set_wire(int word, const W& wire) const {
    SECINFER_UNROLL
    for (int v = 0; v < Aes::kVectors; ++v) secinfer::store(vector_at(word, v), wire.at[v]);
  }

  W load(int number, int index_row) const {
    const auto wire = VectorLanes<Aes>::load(number, index_row);
    return secinfer::load<W>(&wire);
  }

  void store(int number, const W& wire) const {
    VectorLanes<Aes>::store(number, secinfer::load<typename VectorLanes<Aes>::W>(&wire));
  }

  void load_digits(int row, int index_row, int count, Label label) const {
    const int64_t stride = job_.residues_in_size;
    if (index_row < 0 && first_ + kElements <= stride) {
      const uint8_t* digits = digit_source(job_, row, -1, first_);
      for (int i = 0; i < count; ++i) label[i] = Ops::widen(secinfer::load<Bytes>(digits + i * stride));
      return;
    }
    std::fill_n(label, count, D{});
    for (int e = 0; e < count_; ++e) {
      const uint8_t* digits = digit_source(job_, row, index_row, first_ + e);
      for (int i = 0; digits && i < count; ++i) label[i][lane_of(e)] = digits[i * stride];
    }
  }

  void store_digits(int row, int count, const D* label) const {
    const int64_t stride = job_.layer.elements;
    for (int i = 0; count_ > 0 && i < count; ++i) {
      const Bytes bytes = Ops::narrow(label[i]);
      uint8_t* to = job_.residues_out + (row + i) * stride + first_;
      count_ == kElements ? std::memcpy(to, &bytes, kElements) : std::memcpy(to, &bytes, count_);
    }
  }

 private:
  using Bytes = typename Ops::Bytes;

  SECINFER_INLINE D* vector_at(int word, int v) const {
    return registers_ + word + v * kBlockWords / Aes::kVectors;
  }

  static constexpr int lane_of(int element) {
    constexpr int kHalves = kElements / kBlockWords;
    return element % kHalves * kBlockWords + element / kHalves;
  }

  // Three perfect shuffles transpose each square of eight by eight words.
  static SECINFER_INLINE void transpose_words(const D* in, D* out) {
    D rows[4][kBlockWords];
    SECINFER_UNROLL
    for (int r = 0; r < kBlockWords; ++r) rows[0][r] = in[r];
    SECINFER_UNROLL
    for (int round = 0; round < 3; ++round) {
      SECINFER_UNROLL
      for (int r = 0; r < 4; ++r) {
        rows[round + 1][2 * r] = Ops::zip_low(rows[round][r], rows[round][r + 4]);
        rows[round + 1][2 * r + 1] = Ops::zip_high(rows[round][r], rows[round][r + 4]);
      }
    }
    SECINFER_UNROLL
    for (int r = 0; r < kBlockWords; ++r) out[r] = rows[3][r];
  }

  const ResidueJob& job_;
  const int64_t first_, count_;
  const uint8_t* const table_;
  D* const registers_;
};

template <class Aes>
void run_residues(const ResidueJob& job, Span tiles, void* registers) {
  using Lanes = DigitLanes<Aes>;
  const int64_t end = job.layer.first + tiles.end * kTableTile;
  for (int64_t first = job.layer.first + tiles.begin * kTableTile; first < end; first += Lanes::kElements) {
    const Lanes lanes(job, first, registers);
    job.offsets ? run_residue_gates<ResidueGarbler>(job, lanes)
                : run_residue_gates<ResidueEvaluator>(job, lanes);
  }
}

}  // namespace
}  // namespace secinfer
