// 3x3 convolutions patch by patch: a method of patches.h down and across, and a dense layer at each point.
#pragma once

#include "kernels/patches.h"
#include "kernels/products.h"

namespace secinfer {
namespace {

// The first output of each patch in turn.
struct Corner {
  Corner(const Geometry& g, int64_t side, int64_t patch) : g_(g), side_(side) {
    const int64_t down = (g.out_height + side - 1) / side, across = (g.out_width + side - 1) / side;
    sample = patch / across / down;
    y = patch / across % down * side;
    x = patch % across * side;
  }

  void advance() {
    x += side_;
    if (x < g_.out_width) return;
    x = 0;
    y += side_;
    if (y < g_.out_height) return;
    y = 0;
    ++sample;
  }

  int64_t sample, y, x;

 private:
  const Geometry& g_;
  const int64_t side_;
};

template <class Input, int kBytes, int kKind>
void spread(const ConvJob& job, const PatchBlock& block) {
  using V = Vector<Input, kBytes>;
  constexpr int kWindow = kPatchShapes[kKind].side + 2, kAcross = kPatchShapes[kKind].points_across;
  constexpr int64_t kLanes = kBytes / sizeof(Input);
  const Geometry g = job.geometry;
  const int64_t point_stride = block.point_bytes / static_cast<int64_t>(sizeof(Input));
  auto* out = static_cast<Input*>(block.spread);
  Corner at(g, kPatchShapes[kKind].side, block.patches.begin);
  for (int64_t patch = block.patches.begin; patch < block.patches.end; ++patch, at.advance()) {
    const Input* pixels[kWindow][kWindow];
    for (int i = 0; i < kWindow; ++i) {
      for (int j = 0; j < kWindow; ++j) {
        const int64_t y = at.y + i - g.padding_above, x = at.x + j - g.padding_left;
        const bool inside = y >= 0 && y < g.height && x >= 0 && x < g.width;
        const int64_t offset = ((at.sample * g.height + y) * g.width + x) * g.channels;
        pixels[i][j] =
            inside ? static_cast<const Input*>(job.input) + offset : static_cast<const Input*>(block.zeros);
      }
    }
    for (int64_t next = 0; next < g.channels; next += kLanes) {
      const int64_t c = std::min(next, g.channels - kLanes);  // the last vector may overlap
      V line[kAcross], points[kAcross], columns[kAcross][kWindow];
      for (int i = 0; i < kWindow; ++i) {
        SECINFER_UNROLL
        for (int j = 0; j < kWindow; ++j) line[j] = load<V>(pixels[i][j] + c);
        Patch<kKind>::spread(line, points);
        SECINFER_UNROLL
        for (int j = 0; j < kAcross; ++j) columns[j][i] = points[j];
      }
      for (int j = 0; j < kAcross; ++j) {
        Patch<kKind>::spread(columns[j], points);
        SECINFER_UNROLL
        for (int i = 0; i < kAcross; ++i) store<V>(out + (i * kAcross + j) * point_stride + c, points[i]);
      }
    }
    out += g.channels;
  }
}

// One point's dense layer. Consecutive patches' products are `stride` vectors apart.
template <class Ring, int kPanels, int kPixels = Ring::kPixels>
__attribute__((noinline)) void multiply_point(const Strip<Ring, kPanels>& strip,
                                              const typename Ring::Input* spread, int64_t patches,
                                              int64_t channels, const typename Ring::Word* weights,
                                              typename Ring::V* products, int64_t stride) {
  for (; patches >= kPixels; patches -= kPixels) {
    typename Strip<Ring, kPanels>::template Sums<kPixels> sums = {};
    const typename Ring::Input* pixels[kPixels];
    SECINFER_UNROLL
    for (int p = 0; p < kPixels; ++p, spread += channels) pixels[p] = spread;
    strip.template add_across_channels<kPixels>(sums, pixels, weights, channels);
    SECINFER_UNROLL
    for (int p = 0; p < kPixels; ++p, products += stride) {
      SECINFER_UNROLL
      for (int v = 0; v < Strip<Ring, kPanels>::kVectors; ++v) products[v] = sums[p][v].total();
    }
  }
  if constexpr (kPixels > 1) {
    if (patches > 0) {
      multiply_point<Ring, kPanels, kPixels - 1>(strip, spread, patches, channels, weights, products, stride);
    }
  }
}

// By Newton's method, which doubles the bits that are right each time.
template <class Word>
constexpr Word inverse_of(Word odd) {
  Word inverse = odd;
  for (int step = 0; step < 5; ++step) inverse *= 2 - odd * inverse;
  return inverse;
}

// One vector of channels of one patch, whose points' products are `stride` vectors apart.
template <class Word, int kBytes, int kKind>
void write_patch(const Geometry& g, const Corner& at, const Vector<Word, kBytes>* products, int64_t stride,
                 const Word* bias, Word* output) {
  using V = Vector<Word, kBytes>;
  using Signed = Vector<std::make_signed_t<Word>, kBytes>;
  constexpr int kSide = kPatchShapes[kKind].side, kAcross = kPatchShapes[kKind].points_across;
  constexpr int kLostBits = Patch<kKind>::kLostBits;
  constexpr Word kInverse = inverse_of<Word>(Patch<kKind>::kOdd);
  V points[kAcross], line[kSide], rows[kSide][kAcross];
  for (int j = 0; j < kAcross; ++j) {
    SECINFER_UNROLL
    for (int i = 0; i < kAcross; ++i) points[i] = products[(i * kAcross + j) * stride];
    Patch<kKind>::collect(points, line);
    SECINFER_UNROLL
    for (int i = 0; i < kSide; ++i) rows[i][j] = line[i];
  }
  const int64_t height = std::min<int64_t>(kSide, g.out_height - at.y), width = g.out_width - at.x;
  const int64_t channels = g.out_channels, row_words = g.out_width * channels;
  const V added = load<V>(bias) << kLostBits;
  output += (at.sample * g.out_height + at.y) * row_words + at.x * channels;
  for (int i = 0; i < height; ++i) {
    Patch<kKind>::collect(rows[i], line);
    SECINFER_UNROLL
    for (int j = 0; j < kSide; ++j) {
      const Signed y = Signed(line[j] * kInverse + added) >> kLostBits;
      if (j < width) store<Signed>(output + i * row_words + j * channels, y);
    }
  }
}

template <class Ring, int kKind, int kPanels = Ring::kPanels>
void collect(const ConvJob& job, const PatchBlock& block, Span panels) {
  using Word = typename Ring::Word;
  using V = typename Ring::V;
  constexpr int64_t kPoints = kPatchShapes[kKind].points_across * kPatchShapes[kKind].points_across;
  constexpr int64_t kVectors = Strip<Ring, kPanels>::kVectors;
  const Geometry& g = job.geometry;
  const int64_t patches = block.patches.end - block.patches.begin;
  const auto* bias = static_cast<const Word*>(job.bias ? job.bias : block.zeros);
  auto* products = static_cast<V*>(block.products);
  for (; panels.begin + kPanels <= panels.end; panels.begin += kPanels) {
    const Strip<Ring, kPanels> strip(panels.begin, g.out_channels, g.channels);
    for (int64_t point = 0; point < kPoints; ++point) {
      const void* spread = static_cast<const uint8_t*>(block.spread) + point * block.point_bytes;
      const Word* weights =
          static_cast<const Word*>(job.weights) + (point * job.panels + panels.begin) * strip.panel_stride;
      multiply_point<Ring, kPanels>(strip, static_cast<const typename Ring::Input*>(spread), patches,
                                    g.channels, weights, products + point * kVectors, kPoints * kVectors);
    }
    Corner at(g, kPatchShapes[kKind].side, block.patches.begin);
    for (int64_t patch = 0; patch < patches; ++patch, at.advance()) {
      for (int v = 0; v < kVectors; ++v) {
        write_patch<Word, sizeof(V), kKind>(g, at, products + patch * kPoints * kVectors + v, kVectors,
                                            bias + strip.channel[v],
                                            static_cast<Word*>(job.output) + strip.channel[v]);
      }
    }
  }
  if constexpr (kPanels > 1) collect<Ring, kKind, kPanels / 2>(job, block, panels);
}

}  // namespace
}  // namespace secinfer
