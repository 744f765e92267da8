// Wrapping convolution and GEMM, tap by tap.
#pragma once

#include "kernels/products.h"

namespace secinfer {
namespace {

template <class Ring, int kPanels>
class Convolver {
  using Word = typename Ring::Word;
  using Input = typename Ring::Input;
  using V = typename Ring::V;
  using Panels = Strip<Ring, kPanels>;
  static constexpr int64_t kLanes = Panels::kLanes, kPanelWords = Panels::kPanelWords;
  static constexpr int kVectors = Panels::kVectors;

 public:
  Convolver(const ConvJob& job, int64_t group, int64_t panel)
      : shape_(job.geometry),
        depthwise_(shape_.depthwise()),
        depth_(shape_.channels / shape_.groups),
        outputs_(depthwise_ ? shape_.out_channels : shape_.out_channels / shape_.groups),
        strip_(panel, outputs_, shape_.kernel_height * shape_.kernel_width * depth_),
        input_(static_cast<const Input*>(job.input) + group * depth_),
        weights_(static_cast<const Word*>(job.weights) + (group * job.panels + panel) * strip_.panel_stride),
        output_(static_cast<Word*>(job.output) + group * outputs_) {
    if (!job.bias) return;
    const Word* bias = static_cast<const Word*>(job.bias) + group * outputs_;
    for (int p = 0; p < kPanels; ++p) {
      const int64_t first = strip_.channel[p * Panels::kPanelVectors];
      std::copy_n(bias + first, std::min(outputs_, kPanelWords), bias_ + p * kPanelWords);
    }
  }

  template <int kPixels = Ring::kPixels>
  void run(const PixelTile& tile) const {
    if (tile.count == kPixels) {
      depthwise_ ? multiply<kPixels, true>(tile) : multiply<kPixels, false>(tile);
    } else if constexpr (kPixels > 1) {
      run<kPixels - 1>(tile);
    }
  }

 private:
  template <int kPixels, bool kDepthwise>
  __attribute__((noinline)) void multiply(const PixelTile& tile) const {
    typename Panels::template Sums<kPixels> sums = {};
    // Taps side by side in the input are one run, which keeps layers with few channels efficient.
    const bool joined = !kDepthwise && shape_.groups == 1 && shape_.dilation_across == 1;
    const int64_t run_taps = joined ? tile.columns.end - tile.columns.begin : 1;
    for (int64_t row = tile.rows.begin; row < tile.rows.end; ++row) {
      for (int64_t column = tile.columns.begin; column < tile.columns.end; column += run_taps) {
        const int64_t tap =
            (row * shape_.dilation_down * shape_.width + column * shape_.dilation_across) * shape_.channels;
        const Word* weights = weights_ + (row * shape_.kernel_width + column) * depth_ * kPanelWords;
        const Input* pixels[kPixels];
        SECINFER_UNROLL
        for (int p = 0; p < kPixels; ++p) pixels[p] = input_ + (tile.in[p] + tap);
        if constexpr (kDepthwise) {
          strip_.template add_by_channel<kPixels>(sums, pixels, weights);
        } else {
          strip_.template add_across_channels<kPixels>(sums, pixels, weights, run_taps * depth_);
        }
      }
    }
    // A group that is thinner than a panel has no room for whole vectors.
    const bool thin = outputs_ < kPanelWords;
    Word spare[kPixels][kPanelWords];
    SECINFER_UNROLL
    for (int p = 0; p < kPixels; ++p) {
      Word* out = thin ? spare[p] : output_ + tile.out[p];
      SECINFER_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        store<V>(out + strip_.channel[v], sums[p][v].total() + load<V>(bias_ + v * kLanes));
      }
    }
    for (int p = 0; thin && p < kPixels; ++p) std::copy_n(spare[p], outputs_, output_ + tile.out[p]);
  }

  const Geometry shape_;
  const bool depthwise_;
  const int64_t depth_, outputs_;  // of the group
  const Panels strip_;
  const Input* const input_;
  const Word* const weights_;
  Word* const output_;
  Word bias_[kPanels * kPanelWords] = {};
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
