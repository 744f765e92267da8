// Winograd's F(2x2, 3x3) (Lavin and Gray, 2016): 16 products for a patch of four outputs, not 36.
//
// The weights' transform is doubled along each axis to stay whole, so the sums hold four times the result,
// and the ring's top two bits are lost.
#pragma once

#include "kernels/conv.h"

namespace secinfer {
namespace {

template <class Ring>
class PatchBlock {
  using Word = typename Ring::Word;
  using V = typename Ring::V;
  static constexpr int64_t kLanes = sizeof(V) / sizeof(Word);

 public:
  PatchBlock(const ConvJob& job, Span patches, void* scratch)
      : job_(job),
        g_(job.geometry),
        first_(patches.begin),
        count_(patches.end - patches.begin),
        spread_(static_cast<Word*>(scratch)),
        products_(spread_ + kPatchPoints * count_ * g_.channels),
        zeros_(products_ + kPatchPoints * count_ * g_.out_channels) {
    std::fill_n(zeros_, std::max(g_.channels, g_.out_channels), 0);
  }

  void run() const {
    for (int64_t patch = 0; patch < count_; ++patch) transform_input(patch);
    multiply();
    for (int64_t patch = 0; patch < count_; ++patch) transform_output(patch);
  }

 private:
  struct Corner {
    int64_t sample, y, x;
  };

  Corner corner(int64_t patch) const {
    const int64_t down = (g_.out_height + 1) / 2, across = (g_.out_width + 1) / 2, at = first_ + patch;
    return {at / across / down, at / across % down * 2, at % across * 2};
  }

  void transform_input(int64_t patch) const {
    const Corner at = corner(patch);
    const Word* pixels[kPatchPoints];
    for (int point = 0; point < kPatchPoints; ++point) {
      const int64_t y = at.y + point / 4 - g_.padding_above, x = at.x + point % 4 - g_.padding_left;
      const bool inside = y >= 0 && y < g_.height && x >= 0 && x < g_.width;
      const int64_t offset = ((at.sample * g_.height + y) * g_.width + x) * g_.channels;
      pixels[point] = inside ? static_cast<const Word*>(job_.input) + offset : zeros_;
    }
    Word* out = spread_ + patch * g_.channels;
    const int64_t channels = g_.channels, stride = count_ * channels;
    int64_t c = 0;
    for (; c + kLanes <= channels; c += kLanes) spread_channels<V>(pixels, c, out, stride);
    for (; c < channels; ++c) spread_channels<Word>(pixels, c, out, stride);
  }

  template <class T>
  static SECINFER_INLINE void spread_channels(const Word* const* pixels, int64_t c, Word* out,
                                              int64_t stride) {
    T d[kPatchPoints];
    SECINFER_UNROLL
    for (int point = 0; point < kPatchPoints; ++point) d[point] = load<T>(pixels[point] + c);
    SECINFER_UNROLL
    for (int i = 0; i < 4; ++i) spread_line<1>(d + 4 * i);
    SECINFER_UNROLL
    for (int i = 0; i < 4; ++i) spread_line<4>(d + i);
    SECINFER_UNROLL
    for (int point = 0; point < kPatchPoints; ++point) store<T>(out + point * stride + c, d[point]);
  }

  template <int64_t kStep, class T>
  static SECINFER_INLINE void spread_line(T* line) {
    const T a = line[0], b = line[kStep], c = line[2 * kStep], d = line[3 * kStep];
    line[0] = a - c;
    line[kStep] = b + c;
    line[2 * kStep] = c - b;
    line[3 * kStep] = b - d;
  }

  // At each of the 16 points, a dense layer over the patches.
  void multiply() const {
    PixelTile tiles[kBlockPatches];
    int64_t count = 0;
    for (int64_t patch = 0; patch < count_; ++patch) {
      if (patch % Ring::kPixels == 0) tiles[count++] = {{0, 1}, {0, 1}, 0, {}, {}};
      PixelTile& tile = tiles[count - 1];
      tile.in[tile.count] = patch * g_.channels;
      tile.out[tile.count++] = patch * g_.out_channels;
    }
    const Geometry dense{1, count_, g_.channels, 1, count_, g_.out_channels, 1, 1, 1, 1, 0, 0, 1, 1, 1};
    for (int64_t point = 0; point < kPatchPoints; ++point) {
      const ConvJob job{
          dense,
          spread_ + point * count_ * g_.channels,
          static_cast<const uint8_t*>(job_.weights) + point * job_.panels * g_.channels * kPanelBytes,
          nullptr,
          products_ + point * count_ * g_.out_channels,
          job_.panels};
      convolve<Ring>(job, tiles, count, 0, {0, job_.panels});
    }
  }

  void transform_output(int64_t patch) const {
    const Corner at = corner(patch);
    const int64_t channels = g_.out_channels, stride = count_ * channels;
    Word* pixels[4];
    for (int point = 0; point < 4; ++point) {
      const int64_t y = at.y + point / 2, x = at.x + point % 2;
      const int64_t offset = ((at.sample * g_.out_height + y) * g_.out_width + x) * channels;
      pixels[point] =
          y < g_.out_height && x < g_.out_width ? static_cast<Word*>(job_.output) + offset : nullptr;
    }
    const Word* in = products_ + patch * channels;
    const Word* bias = job_.bias ? static_cast<const Word*>(job_.bias) : zeros_;
    using Signed = std::make_signed_t<Word>;
    int64_t c = 0;
    for (; c + kLanes <= channels; c += kLanes) {
      collect_channels<V, Vector<Signed, sizeof(V)>>(in, stride, bias, c, pixels);
    }
    for (; c < channels; ++c) collect_channels<Word, Signed>(in, stride, bias, c, pixels);
  }

  template <class T, class Signed>
  static SECINFER_INLINE void collect_channels(const Word* in, int64_t stride, const Word* bias, int64_t c,
                                               Word* const* pixels) {
    T m[kPatchPoints];
    SECINFER_UNROLL
    for (int point = 0; point < kPatchPoints; ++point) m[point] = load<T>(in + point * stride + c);
    SECINFER_UNROLL
    for (int i = 0; i < 4; ++i) collect_line<4>(m + i);
    collect_line<1>(m);
    collect_line<1>(m + 4);
    SECINFER_UNROLL
    for (int point = 0; point < 4; ++point) {
      const T fourfold = m[point / 2 * 4 + point % 2] + (load<T>(bias + c) << 2);
      if (pixels[point]) store<Signed>(pixels[point] + c, Signed(fourfold) >> 2);
    }
  }

  template <int64_t kStep, class T>
  static SECINFER_INLINE void collect_line(T* line) {
    line[0] += line[kStep] + line[2 * kStep];
    line[kStep] -= line[2 * kStep] + line[3 * kStep];
  }

  const ConvJob& job_;
  const Geometry& g_;
  const int64_t first_, count_;
  Word *const spread_, *const products_, *const zeros_;
};

template <class Ring>
void winograd(const ConvJob& job, Span patches, void* scratch) {
  PatchBlock<Ring>(job, patches, scratch).run();
}

}  // namespace
}  // namespace secinfer
