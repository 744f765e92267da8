// Wrapping convolution and GEMM: a few pixels times a few panels of output channels, in registers.
#pragma once

#include "kernels/vector.h"

namespace secinfer {
namespace {

template <class Ring, int kPanels>
class Convolver {
  using Word = typename Ring::Word;
  using V = typename Ring::V;
  using Sum = typename Ring::Sum;
  static constexpr int64_t kLanes = sizeof(V) / sizeof(Word);
  static constexpr int64_t kPanelWords = kPanelBytes / sizeof(Word);
  static constexpr int kPanelVectors = kPanelBytes / sizeof(V);
  static constexpr int kVectors = kPanels * kPanelVectors;
  static constexpr int64_t kWords = kPanels * kPanelWords;

 public:
  Convolver(const ConvJob& job, int64_t group, int64_t panel) : shape_(job.geometry) {
    const bool depthwise = shape_.depthwise();
    const int64_t group_outputs = depthwise ? shape_.out_channels : shape_.out_channels / shape_.groups;
    const int64_t first_output = group * group_outputs + panel * kPanelWords;
    depth_ = shape_.channels / shape_.groups;
    panel_stride_ = shape_.kernel_height * shape_.kernel_width * depth_ * kPanelWords;
    outputs_ = std::min(kWords, group_outputs - panel * kPanelWords);
    input_ = static_cast<const Word*>(job.input) + (depthwise ? first_output : group * depth_);
    weights_ = static_cast<const Word*>(job.weights) + (group * job.panels + panel) * panel_stride_;
    output_ = static_cast<Word*>(job.output) + first_output;
    if (job.bias) std::copy_n(static_cast<const Word*>(job.bias) + first_output, outputs_, bias_);
  }

  template <int kPixels = Ring::kPixels>
  void run(const PixelTile& tile) const {
    if (tile.count == kPixels) {
      shape_.depthwise() ? multiply<kPixels, true>(tile) : multiply<kPixels, false>(tile);
    } else if constexpr (kPixels > 1) {
      run<kPixels - 1>(tile);
    }
  }

 private:
  template <int kPixels, bool kDepthwise>
  __attribute__((noinline)) void multiply(const PixelTile& tile) const {
    Sum sums[kPixels][kVectors] = {};
    // Taps side by side in the input are one run, which keeps layers with few channels efficient.
    const bool joined = shape_.groups == 1 && shape_.dilation_across == 1;
    const int64_t run_taps = joined ? tile.columns.end - tile.columns.begin : 1;
    for (int64_t row = tile.rows.begin; row < tile.rows.end; ++row) {
      for (int64_t column = tile.columns.begin; column < tile.columns.end; column += run_taps) {
        const int64_t tap =
            (row * shape_.dilation_down * shape_.width + column * shape_.dilation_across) * shape_.channels;
        const Word* weights = weights_ + (row * shape_.kernel_width + column) * depth_ * kPanelWords;
        const Word* pixels[kPixels];
        SECINFER_UNROLL
        for (int p = 0; p < kPixels; ++p) pixels[p] = input_ + (tile.in[p] + tap);
        if constexpr (kDepthwise) {
          add_by_channel(sums, pixels, weights);
        } else {
          add_across_channels(sums, pixels, weights, run_taps * depth_);
        }
      }
    }
    SECINFER_UNROLL
    for (int p = 0; p < kPixels; ++p) write(sums[p], output_ + tile.out[p]);
  }

  SECINFER_INLINE V weight(const Word* weights, int v) const {
    return load<V>(weights + v / kPanelVectors * panel_stride_ + v % kPanelVectors * kLanes);
  }

  template <int kPixels>
  SECINFER_INLINE void add_across_channels(Sum (&sums)[kPixels][kVectors], const Word* const* pixels,
                                           const Word* weights, int64_t length) const {
    for (int64_t k = 0; k < length; ++k, weights += kPanelWords) {
      V w[kVectors];
      SECINFER_UNROLL
      for (int v = 0; v < kVectors; ++v) w[v] = weight(weights, v);
      SECINFER_UNROLL
      for (int p = 0; p < kPixels; ++p) {
        const V x = V{} + pixels[p][k];
        SECINFER_UNROLL
        for (int v = 0; v < kVectors; ++v) sums[p][v].add(x, w[v]);
      }
    }
  }

  template <int kPixels>
  SECINFER_INLINE void add_by_channel(Sum (&sums)[kPixels][kVectors], const Word* const* pixels,
                                      const Word* weights) const {
    Word partial[kWords] = {};
    SECINFER_UNROLL
    for (int p = 0; p < kPixels; ++p) {
      const Word* x = pixels[p];
      if (outputs_ < kWords) {
        std::copy_n(x, outputs_, partial);
        x = partial;
      }
      SECINFER_UNROLL
      for (int v = 0; v < kVectors; ++v) sums[p][v].add(load<V>(x + v * kLanes), weight(weights, v));
    }
  }

  SECINFER_INLINE void write(const Sum (&sums)[kVectors], Word* out) const {
    Word partial[kWords];
    Word* to = outputs_ < kWords ? partial : out;
    SECINFER_UNROLL
    for (int v = 0; v < kVectors; ++v)
      store<V>(to + v * kLanes, sums[v].total() + load<V>(bias_ + v * kLanes));
    if (outputs_ < kWords) std::copy_n(partial, outputs_, out);
  }

  const Geometry shape_;
  int64_t depth_, panel_stride_, outputs_;
  const Word* input_;
  const Word* weights_;
  Word* output_;
  Word bias_[kWords] = {};
};

template <class Ring, int kPanels = Ring::kPanels>
void convolve(const ConvJob& job, const PixelTile* tiles, int64_t count, int64_t group, Span panels) {
  for (; panels.begin + kPanels <= panels.end; panels.begin += kPanels) {
    const Convolver<Ring, kPanels> convolver(job, group, panels.begin);
    for (int64_t t = 0; t < count; ++t) convolver.run(tiles[t]);
  }
  if constexpr (kPanels > 1) convolve<Ring, kPanels / 2>(job, tiles, count, group, panels);
}

}  // namespace
}  // namespace secinfer
