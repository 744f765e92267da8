// The inner loop of every convolution: a few pixels times a few panels of output channels, in registers.
#pragma once

#include "kernels/vector.h"

namespace secinfer {
namespace {

// A few panels side by side, of a group with `outputs` channels.
template <class Ring, int kPanels>
struct Strip {
  using Word = typename Ring::Word;
  using Input = typename Ring::Input;
  using V = typename Ring::V;
  static constexpr int64_t kLanes = sizeof(V) / sizeof(Word);
  static constexpr int64_t kPanelWords = kPanelBytes / sizeof(Word);
  static constexpr int kPanelVectors = kPanelBytes / sizeof(V);
  static constexpr int kVectors = kPanels * kPanelVectors;

  template <int kPixels>
  using Sums = typename Ring::Sum[kPixels][kVectors];

  Strip(int64_t panel, int64_t outputs, int64_t depth) : panel_stride(depth * kPanelWords) {
    const int64_t last = std::max<int64_t>(outputs - kPanelWords, 0);
    for (int v = 0; v < kVectors; ++v) {
      channel[v] = std::min((panel + v / kPanelVectors) * kPanelWords, last) + v % kPanelVectors * kLanes;
    }
  }

  SECINFER_INLINE V weight(const Word* weights, int v) const {
    return load<V>(weights + v / kPanelVectors * panel_stride + v % kPanelVectors * kLanes);
  }

  // Every output takes each of `length` inputs.
  template <int kPixels>
  SECINFER_INLINE void add_across_channels(Sums<kPixels>& sums, const Input* const* pixels,
                                           const Word* weights, int64_t length) const {
    for (int64_t k = 0; k < length; ++k, weights += kPanelWords) {
      V w[kVectors];
      SECINFER_UNROLL
      for (int v = 0; v < kVectors; ++v) w[v] = weight(weights, v);
      SECINFER_UNROLL
      for (int p = 0; p < kPixels; ++p) {
        const V x = Ring::broadcast(pixels[p][k]);
        SECINFER_UNROLL
        for (int v = 0; v < kVectors; ++v) sums[p][v].add(x, w[v]);
      }
    }
  }

  // Every output takes the input of its own channel.
  template <int kPixels>
  SECINFER_INLINE void add_by_channel(Sums<kPixels>& sums, const Input* const* pixels,
                                      const Word* weights) const {
    SECINFER_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const V w = weight(weights, v);
      const int64_t first = channel[v - v % kPanelVectors] + v % kPanelVectors * kLanes;
      SECINFER_UNROLL
      for (int p = 0; p < kPixels; ++p) sums[p][v].add(Ring::lanes(pixels[p] + first), w);
    }
  }

  int64_t panel_stride;
  int64_t channel[kVectors];  // each vector's first
};

}  // namespace
}  // namespace secinfer
