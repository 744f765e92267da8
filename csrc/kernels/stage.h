// Runs a stage: all that a party computes between two messages, fused over tiles that stay in cache.
// Only the program and the element count, which are public, decide a branch or an address.
#pragma once

#include "kernels/bits.h"

namespace secinfer {
namespace {

template <class Ring>
class TileRunner {
  using Word = typename Ring::Word;
  using V = typename Ring::V;
  static constexpr int kBits = kWordBits<Word>;
  static constexpr int kRowVectors = kRowBytes / sizeof(V);
  static constexpr int kWordVectors = kBits * kRowVectors;
  static constexpr int64_t kRowLanes = kRowBytes / sizeof(Word);

 public:
  // The last tile uses only as many lanes of each row as it needs, so small layers send short messages.
  TileRunner(const StageJob& job, int64_t unit, int64_t tile, StageScratch& scratch)
      : job_(job),
        registers_(static_cast<V*>(scratch.registers)),
        digest_(scratch.digest),
        unit_(unit),
        tile_(tile),
        elements_(std::min<int64_t>(kTileElements, job.elements - tile * kTileElements)),
        lanes_((elements_ + kBits - 1) / kBits),
        all_lanes_((job.elements + kBits - 1) / kBits) {}

  SECINFER_INLINE void execute(const Instruction& i) const {
    V* const out = at(i.target);
    switch (i.opcode) {
      case Opcode::kLoad:
        return wide(i) ? load_words(words<uint64_t>(i), out) : load_words(words<uint32_t>(i), out);
      case Opcode::kStore:
        return wide(i) ? store_words(out, words<uint64_t>(i)) : store_words(out, words<uint32_t>(i));
      case Opcode::kRead:
        prefetch_next_tile<0>(i);
        return copy_rows(rows(i), lanes_, reinterpret_cast<Word*>(out), kRowLanes, i.b);
      case Opcode::kWrite:
        prefetch_next_tile<1>(i);
        return copy_rows(reinterpret_cast<Word*>(out), kRowLanes, rows(i), lanes_, i.b);
      case Opcode::kRandom:
        return draw(i, out);
      case Opcode::kDigest:
        return digest(i, reinterpret_cast<const Word*>(out));
      case Opcode::kClear:
        for (int v = 0; v < i.b * kRowVectors; ++v) out[v] = V{};
        return;
      case Opcode::kPack:
        return pack<Word, kRowVectors>(at(i.a), i.b, out);
      case Opcode::kUnpack:
        return unpack<Word, kRowVectors>(at(i.a), i.b, out);
      case Opcode::kTranspose:
        for (int v = 0; v < kRowVectors; ++v) transpose<Word, kRowVectors>(at(i.a) + v, out + v);
        return;
      case Opcode::kSpread:
        return spread<Word, kRowVectors>(at(i.a), out);
      case Opcode::kAffine:
        return affine(at(i.a), constant(i.c, i.d), constant(i.e, i.f), out);
      case Opcode::kField:
        return field(at(i.a), i.c, low_bits<Word>(i.b), out);
      case Opcode::kAdd:
        return each<kWordVectors, Opcode::kAdd>(i);
      case Opcode::kSubtract:
        return each<kWordVectors, Opcode::kSubtract>(i);
      case Opcode::kMultiply:
        return each<kWordVectors, Opcode::kMultiply>(i);
      case Opcode::kMultiplyAdd:
        return each<kWordVectors, Opcode::kMultiplyAdd>(i);
      case Opcode::kCopy:
        return each<kRowVectors, Opcode::kCopy>(i);
      case Opcode::kNot:
        return each<kRowVectors, Opcode::kNot>(i);
      case Opcode::kXor:
        return each<kRowVectors, Opcode::kXor>(i);
      case Opcode::kAnd:
        return each<kRowVectors, Opcode::kAnd>(i);
      case Opcode::kXorAnd:
        return each<kRowVectors, Opcode::kXorAnd>(i);
    }
  }

 private:
  SECINFER_INLINE V* at(int64_t row) const { return registers_ + row * kRowVectors; }

  static SECINFER_INLINE Word constant(uint32_t low, uint32_t high) {
    return static_cast<Word>(uint64_t{high} << 32 | low);
  }

  SECINFER_INLINE void draw(const Instruction& i, void* out) const {
    const uint8_t* key = job_.round_keys + unit_ * job_.key_stride + int64_t{i.a} * kRoundKeyBytes;
    job_.keystream({key, job_.nonce}, (static_cast<uint64_t>(i.c) << kDrawRowBits) + tile_ * i.b, i.b, out);
  }

  void digest(const Instruction& i, const Word* rows) const {
    constexpr int64_t kRowHalves = kRowBytes / sizeof(uint64_t);
    alignas(64) uint64_t key[kBits * kRowHalves];
    draw(i, key);
    uint64_t product[2];
    if (lanes_ == kRowLanes) {
      job_.carryless_dot(key, reinterpret_cast<const uint64_t*>(rows), i.b * kRowHalves, product);
    } else {
      // The lanes that no message carries hold whatever was there before.
      alignas(64) uint64_t used[kBits * kRowHalves];
      std::memset(used, 0, int64_t{i.b} * kRowBytes);
      for (int64_t r = 0; r < i.b; ++r)
        std::memcpy(used + r * kRowHalves, rows + r * kRowLanes, lanes_ * sizeof(Word));
      job_.carryless_dot(key, used, i.b * kRowHalves, product);
    }
    digest_[0] ^= product[0];
    digest_[1] ^= product[1];
  }

  template <int kVectors, Opcode kOpcode>
  SECINFER_INLINE void each(const Instruction& i) const {
    V* out = at(i.target);
    const V *a = at(i.a), *b = at(i.b), *c = at(i.c);
    SECINFER_PRAGMA(GCC unroll 8)
    for (int v = 0; v < kVectors; ++v) {
      if constexpr (kOpcode == Opcode::kAdd) out[v] = a[v] + b[v];
      if constexpr (kOpcode == Opcode::kSubtract) out[v] = a[v] - b[v];
      if constexpr (kOpcode == Opcode::kMultiply) out[v] = a[v] * b[v];
      if constexpr (kOpcode == Opcode::kMultiplyAdd) out[v] = a[v] + b[v] * c[v];
      if constexpr (kOpcode == Opcode::kCopy) out[v] = a[v];
      if constexpr (kOpcode == Opcode::kNot) out[v] = ~a[v];
      if constexpr (kOpcode == Opcode::kXor) out[v] = a[v] ^ b[v];
      if constexpr (kOpcode == Opcode::kAnd) out[v] = a[v] & b[v];
      if constexpr (kOpcode == Opcode::kXorAnd) out[v] = a[v] ^ (b[v] & c[v]);
    }
  }

  static SECINFER_INLINE void affine(const V* in, Word factor, Word offset, V* out) {
    SECINFER_PRAGMA(GCC unroll 4)
    for (int v = 0; v < kWordVectors; ++v) out[v] = in[v] * factor + offset;
  }

  static SECINFER_INLINE void field(const V* in, int shift, Word mask, V* out) {
    SECINFER_PRAGMA(GCC unroll 4)
    for (int v = 0; v < kWordVectors; ++v) out[v] = (in[v] >> shift) & mask;
  }

  SECINFER_INLINE bool wide(const Instruction& i) const { return job_.buffers[i.a].element_bytes == 8; }

  SECINFER_INLINE void* buffer(const Instruction& i) const {
    return static_cast<uint8_t*>(job_.buffers[i.a].data) + unit_ * job_.buffers[i.a].stride;
  }

  template <class Stored>
  SECINFER_INLINE Stored* words(const Instruction& i) const {
    return static_cast<Stored*>(buffer(i)) + tile_ * kTileElements;
  }

  template <class Stored>
  void load_words(const Stored* in, V* registers) const {
    auto* out = reinterpret_cast<Word*>(registers);
    if (elements_ == kTileElements) {
      for (int e = 0; e < kTileElements; ++e) out[e] = static_cast<Word>(in[e]);
      return;
    }
    std::memset(out, 0, kTileElements * sizeof(Word));
    for (int64_t first = 0; first < elements_; first += lanes_, out += kRowLanes) {
      std::copy_n(in + first, std::min(lanes_, elements_ - first), out);
    }
  }

  template <class Stored>
  void store_words(const V* registers, Stored* out) const {
    const auto* in = reinterpret_cast<const Word*>(registers);
    if (elements_ == kTileElements) {
      for (int e = 0; e < kTileElements; ++e) out[e] = static_cast<Stored>(in[e]);
      return;
    }
    for (int64_t first = 0; first < elements_; first += lanes_, in += kRowLanes) {
      std::copy_n(in, std::min(lanes_, elements_ - first), out + first);
    }
  }

  // A buffer of rows is a series of segments, and a segment holds each tile's rows together.
  SECINFER_INLINE Word* rows(const Instruction& i) const {
    return static_cast<Word*>(buffer(i)) + i.c * all_lanes_ + tile_ * kRowLanes * i.d + i.e * lanes_;
  }

  // A tile touches its buffers in short bursts, which the processor's own prefetcher does not foresee.
  template <int kForWriting>
  SECINFER_INLINE void prefetch_next_tile(const Instruction& i) const {
    if ((tile_ + 2) * kTileElements > job_.elements) return;
    const Word* next = rows(i) + kRowLanes * i.d;
    for (int line = 0; line < 2 * i.b; ++line)
      __builtin_prefetch(next + line * kRowLanes / 2, kForWriting, 2);
  }

  SECINFER_INLINE void copy_rows(const Word* in, int64_t in_stride, Word* out, int64_t out_stride,
                                 int64_t count) const {
    if (lanes_ == kRowLanes) {
      constexpr int64_t kLanes = sizeof(V) / sizeof(Word);
      for (int64_t r = 0; r < count; ++r, in += kRowLanes, out += kRowLanes) {
        SECINFER_UNROLL
        for (int v = 0; v < kRowVectors; ++v) store<V>(out + v * kLanes, load<V>(in + v * kLanes));
      }
      return;
    }
    for (int64_t r = 0; r < count; ++r) std::copy_n(in + r * in_stride, lanes_, out + r * out_stride);
  }

  const StageJob& job_;
  V* const registers_;
  uint64_t* const digest_;
  const int64_t unit_, tile_, elements_, lanes_, all_lanes_;
};

template <class Ring>
void run_stage(const StageJob& job, Span tiles, StageScratch& scratch) {
  const int64_t unit_tiles = (job.elements + kTileElements - 1) / kTileElements;
  const Instruction* const end = job.instructions + job.length;
  for (int64_t tile = tiles.begin; tile < tiles.end; ++tile) {
    const TileRunner<Ring> runner(job, tile / unit_tiles, tile % unit_tiles, scratch);
    for (const Instruction* i = job.instructions; i != end; ++i) runner.execute(*i);
  }
}

}  // namespace
}  // namespace secinfer
