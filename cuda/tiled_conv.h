// Convolution as an implicit GEMM on the tensor cores.
//
// A block makes 128 rows of a few columns, 32 entries deep at each step. Each thread fetches just the input
// words that the matrix instruction wants from it, and splits them in registers, so limbs of the input never
// reach memory. The weights come already split, by secinfer.ops.limbs, and the block shares them.
#pragma once

#include "limbs.h"
#include "windows.h"

namespace secinfer {

constexpr int kTileRows = kBlockThreads / 2;

struct Tiling {
  int steps, column_tiles;
  int band_tiles, bands;  // blocks that run together take a band of row tiles, and share both operands in L2
  bool whole_chunks;      // whether every chunk of a row is aligned and side by side in the input
};

template <class Word>
struct TiledJob : Convolution<Word, int8_t> {  // weights: [groups, column tiles, steps, limbs, plane]
  Tiling tiling;
};

template <class Word, int kWeightLimbs>
class Tile {
  using Sums = Diagonals<Word>;
  static constexpr int kChunkWords = sizeof(Chunk) / sizeof(Word);
  static constexpr int kRowChunks = kStepDepth / 4 / kChunkWords;  // four threads share a row
  static constexpr int kWeightChunks = kWeightLimbs * Sums::kPlaneBytes / sizeof(Chunk);
  static constexpr int kAhead = sizeof(Word) == 4 ? 3 : 2;  // steps being fetched during a product

 public:
  // A step's input moves to registers before its product, but the weights stay for two steps more.
  struct Shared {
    Chunk weights[kAhead + 2][kWeightChunks];
    Chunk input[kAhead][2][kRowChunks][kBlockThreads];
  };
  static_assert(sizeof(Shared) <= kMostSharedBytes);

  SECINFER_DEVICE explicit Tile(const TiledJob<Word>& job) : job_(job), shared_(shared_memory<Shared>()) {
    const Tiling& tiling = job.tiling;
    const int strip = block_index() / tiling.band_tiles, band = strip / tiling.column_tiles;
    const int column_tile = strip % tiling.column_tiles;
    group_ = band / tiling.bands;
    top_ = (band % tiling.bands * tiling.band_tiles + block_index() % tiling.band_tiles) * kTileRows;
    left_ = column_tile * Sums::kColumns;
    weights_ = reinterpret_cast<const Chunk*>(job.weights) +
               (int64_t{group_} * tiling.column_tiles + column_tile) * tiling.steps * kWeightChunks;
    SECINFER_DEVICE_UNROLL
    for (int r = 0; r < 2; ++r) corners_[r] = job.windows.corner(has_row(r) ? row(r) : 0, group_);
  }

  SECINFER_DEVICE void run() {
    if (top_ >= job_.windows.rows) return;  // the last band may be short
    for (int step = 0; step < kAhead; ++step) fetch(step);
    Sums sums;
    SECINFER_DEVICE_UNROLL
    for (int s = 0; s < Sums::kSums; ++s) sums.set(s, job_.bias && has_column(s) ? job_.bias[channel(s)] : 0);
    // Two sets of registers take turns. Copying one to the other would make ptxas wait for each product.
    InputLimbs<Word> even = prepare(0), odd;
    for (int step = 0; step < job_.tiling.steps; step += 2) {
      if (step > 0 && step % Sums::kStepsBetweenCarries == 0) sums.carry();
      odd = advance(sums, step, even);
      if (step + 1 == job_.tiling.steps) break;
      even = advance(sums, step + 1, odd);
    }
    write(sums);
  }

 private:
  // Multiplies one step, and meanwhile prepares the next one's input, which is stale if there is none.
  SECINFER_DEVICE InputLimbs<Word> advance(Sums& sums, int step, InputLimbs<Word>& x) const {
    // Past this barrier, no thread still reads the weights that `fetch` is about to replace.
    share_copies();
    sums.template start<kWeightLimbs>(x, reinterpret_cast<const int8_t*>(weight_slot(step)));
    const InputLimbs<Word> next = prepare(step + 1);
    sums.finish(x);
    return next;
  }

  SECINFER_DEVICE InputLimbs<Word> prepare(int step) const {
    InputLimbs<Word> x = take_input(step);
    x.pin_all();  // or the compiler would put off the splitting until the tensor cores are idle
    fetch(step + kAhead);
    return x;
  }

  // A thread has two rows, and a quarter of each.
  SECINFER_DEVICE int row(int r) const {
    return top_ + thread_index() / 32 * 16 + thread_index() % 32 / 4 + 8 * r;
  }
  SECINFER_DEVICE bool has_row(int r) const { return row(r) < job_.windows.rows; }
  SECINFER_DEVICE static int quarter() { return thread_index() % 4; }

  // Its sums come in pairs of neighbouring columns, for each of its rows in turn.
  SECINFER_DEVICE int column(int s) const { return left_ + s / 4 * 8 + 2 * quarter() + s % 2; }
  SECINFER_DEVICE bool has_column(int s) const { return column(s) < job_.windows.group_outputs; }
  SECINFER_DEVICE int channel(int s) const { return group_ * job_.windows.group_outputs + column(s); }

  SECINFER_DEVICE Chunk* weight_slot(unsigned step) const { return shared_.weights[step % (kAhead + 2)]; }

  SECINFER_DEVICE Chunk& input_slot(unsigned step, int r, int chunk) const {
    return shared_.input[step % kAhead][r][chunk][thread_index()];
  }

  // Every call closes one group, so that counting groups counts steps.
  SECINFER_DEVICE void fetch(int step) const {
    if (step < job_.tiling.steps) {
      const Chunk* weights = weights_ + int64_t{step} * kWeightChunks;
      SECINFER_DEVICE_UNROLL
      for (int first = 0; first < kWeightChunks; first += kBlockThreads) {
        const int chunk = first + thread_index();
        if (chunk < kWeightChunks) start_copy(weight_slot(step) + chunk, weights + chunk, true);
      }
      job_.tiling.whole_chunks ? fetch_input<Chunk>(step) : fetch_input<Word>(step);
    }
    close_copy_group();
  }

  template <class Unit>
  SECINFER_DEVICE void fetch_input(int step) const {
    SECINFER_DEVICE_UNROLL
    for (int chunk = 0; chunk < kRowChunks; ++chunk) {
      SECINFER_DEVICE_UNROLL
      for (int unit = 0; unit < int{sizeof(Chunk) / sizeof(Unit)}; ++unit) {
        const Tap tap = job_.windows.tap(step * kStepDepth + (4 * chunk + quarter()) * kChunkWords + unit);
        SECINFER_DEVICE_UNROLL
        for (int r = 0; r < 2; ++r) {
          int64_t at;
          const bool inside = job_.windows.locate(corners_[r], tap, at);
          start_copy(reinterpret_cast<Unit*>(&input_slot(step, r, chunk)) + unit,
                     reinterpret_cast<const Unit*>(job_.input + at), inside && has_row(r));
        }
      }
    }
  }

  // A thread reads only its own copies here, so it needs no barrier.
  SECINFER_DEVICE InputLimbs<Word> take_input(int step) const {
    await_copies<kAhead - 1>();
    InputLimbs<Word> x;
    SECINFER_DEVICE_UNROLL
    for (int part = 0; part < 4; ++part) {
      Chunk chunks[kRowChunks / 2];
      SECINFER_DEVICE_UNROLL
      for (int c = 0; c < kRowChunks / 2; ++c)
        chunks[c] = input_slot(step, part % 2, part / 2 * kRowChunks / 2 + c);
      uint32_t limbs[Sums::kLimbs];
      split_into_limbs<Word>(chunks, limbs);
      SECINFER_DEVICE_UNROLL
      for (int i = 0; i < Sums::kLimbs; ++i) x.limb[i][part] = limbs[i];
    }
    return x;
  }

  SECINFER_DEVICE void write(const Sums& sums) const {
    struct alignas(2 * sizeof(Word)) Pair {
      Word first, second;
    };
    SECINFER_DEVICE_UNROLL
    for (int s = 0; s < Sums::kSums; s += 2) {
      const int r = s / 2 % 2;
      if (!has_row(r) || !has_column(s)) continue;
      const Pair pair{sums.total(s), sums.total(s + 1)};
      Word* out = job_.output + int64_t{row(r)} * job_.windows.out_channels + channel(s);
      if (job_.windows.group_outputs % 2 == 0) {
        *reinterpret_cast<Pair*>(out) = pair;
      } else {
        out[0] = pair.first;
        if (has_column(s + 1)) out[1] = pair.second;
      }
    }
  }

  const TiledJob<Word>& job_;
  Shared& shared_;
  int group_, top_, left_;
  const Chunk* weights_;
  Corner corners_[2];
};

template <class Word, int kWeightLimbs>
SECINFER_KERNEL convolve_tiles(const TiledJob<Word> job) {
  Tile<Word, kWeightLimbs>(job).run();
}

}  // namespace secinfer
