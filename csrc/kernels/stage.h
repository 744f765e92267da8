// Runs a stage on the CPU, fused over tiles that stay in cache.
#pragma once

#include "stage/tile.h"

namespace secinfer {
namespace {

template <class Ring>
class TileRunner : public StageTile<TileRunner<Ring>, Ring, kRowBytes / sizeof(typename Ring::V)> {
  using Word = typename Ring::Word;
  using V = typename Ring::V;
  using Base = StageTile<TileRunner, Ring, kRowBytes / sizeof(V)>;
  using Base::job_, Base::tile_, Base::elements_, Base::lanes_, Base::kBits, Base::kRowLanes,
      Base::kRowVectors;

 public:
  TileRunner(const StageJob& job, int64_t number, StageScratch& scratch)
      : Base(job, number, static_cast<V*>(scratch.registers)), scratch_(scratch) {}

  template <class Stored>
  void load(const Stored* in, V* registers) const {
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
  void store(const V* registers, Stored* out) const {
    const auto* in = reinterpret_cast<const Word*>(registers);
    if (elements_ == kTileElements) {
      for (int e = 0; e < kTileElements; ++e) out[e] = static_cast<Stored>(in[e]);
      return;
    }
    for (int64_t first = 0; first < elements_; first += lanes_, in += kRowLanes) {
      std::copy_n(in, std::min(lanes_, elements_ - first), out + first);
    }
  }

  SECINFER_INLINE void read(const Instruction& i, V* registers) const {
    prefetch_next_tile<0>(i);
    copy_rows(this->rows(i), lanes_, reinterpret_cast<Word*>(registers), kRowLanes, i.b);
  }

  SECINFER_INLINE void write(const Instruction& i, const V* registers) const {
    prefetch_next_tile<1>(i);
    copy_rows(reinterpret_cast<const Word*>(registers), kRowLanes, this->rows(i), lanes_, i.b);
  }

  SECINFER_INLINE void draw(const Instruction& i, void* out) const {
    scratch_.keystream(this->stream(i), this->first_drawn_row(i), i.b, out);
  }

  void digest(const Instruction& i, const V* registers) const {
    const auto* rows = reinterpret_cast<const Word*>(registers);
    constexpr int64_t kRowHalves = kRowBytes / sizeof(uint64_t);
    alignas(64) uint64_t key[kBits * kRowHalves];
    draw(i, key);
    uint64_t product[2];
    if (lanes_ == kRowLanes) {
      scratch_.carryless_dot(key, reinterpret_cast<const uint64_t*>(rows), i.b * kRowHalves, product);
    } else {
      // The lanes that no message carries hold whatever was there before.
      alignas(64) uint64_t used[kBits * kRowHalves];
      std::memset(used, 0, int64_t{i.b} * kRowBytes);
      for (int64_t r = 0; r < i.b; ++r)
        std::memcpy(used + r * kRowHalves, rows + r * kRowLanes, lanes_ * sizeof(Word));
      scratch_.carryless_dot(key, used, i.b * kRowHalves, product);
    }
    scratch_.digest[0] ^= product[0];
    scratch_.digest[1] ^= product[1];
  }

 private:
  // A tile touches its buffers in short bursts, which the processor's own prefetcher does not foresee.
  template <int kForWriting>
  SECINFER_INLINE void prefetch_next_tile(const Instruction& i) const {
    if ((tile_ + 2) * kTileElements > job_.elements) return;
    const Word* next = this->rows(i) + kRowLanes * i.d;
    for (int line = 0; line < 2 * i.b; ++line)
      __builtin_prefetch(next + line * kRowLanes / 2, kForWriting, 2);
  }

  SECINFER_INLINE void copy_rows(const Word* in, int64_t in_stride, Word* out, int64_t out_stride,
                                 int64_t count) const {
    if (lanes_ == kRowLanes) {
      constexpr int64_t kLanes = sizeof(V) / sizeof(Word);
      for (int64_t r = 0; r < count; ++r, in += kRowLanes, out += kRowLanes) {
        SECINFER_UNROLL
        for (int v = 0; v < kRowVectors; ++v) std::memcpy(out + v * kLanes, in + v * kLanes, sizeof(V));
      }
      return;
    }
    for (int64_t r = 0; r < count; ++r) std::copy_n(in + r * in_stride, lanes_, out + r * out_stride);
  }

  StageScratch& scratch_;
};

template <class Ring>
void run_stage(const StageJob& job, Span tiles, StageScratch& scratch) {
  for (int64_t tile = tiles.begin; tile < tiles.end; ++tile) {
    TileRunner<Ring>(job, tile, scratch).run();
  }
}

}  // namespace
}  // namespace secinfer
