// Cuts a convolution's output into tiles of pixels that have the same taps inside the input. So no tile
// ever multiplies padding, which is more than half the taps on the smallest images.
#pragma once

#include "ops/arguments.h"

namespace secinfer {

class Tiling {
 public:
  Tiling(const Geometry& g, int64_t samples, int64_t pixels) : g_(g), pixels_(pixels) {
    const auto down =
        bands(g.height, g.out_height, g.kernel_height, g.stride_down, g.padding_above, g.dilation_down);
    const auto across =
        bands(g.width, g.out_width, g.kernel_width, g.stride_across, g.padding_left, g.dilation_across);
    regions_.reserve(down.size() * across.size());
    for (const Band& rows : down) {
      for (const Band& columns : across) {
        const int64_t count = samples * rows.count * columns.count, first = count_;
        count_ += divide_up(count, pixels);
        regions_.push_back({rows, columns, count, {first, count_}});
      }
    }
  }

  int64_t count() const { return count_; }

  // Writes the tiles that have those numbers.
  void cut(Span numbers, PixelTile* tiles) const {
    auto region = std::partition_point(regions_.begin(), regions_.end(),
                                       [&](const Region& r) { return r.tiles.end <= numbers.begin; });
    for (; numbers.begin < numbers.end; ++region) {
      const int64_t count = std::min(numbers.end, region->tiles.end) - numbers.begin;
      cut(*region, (numbers.begin - region->tiles.begin) * pixels_, count, tiles);
      numbers.begin += count;
      tiles += count;
    }
  }

 private:
  // Output positions along one axis whose taps inside the input are the same.
  struct Band {
    int64_t first, count;
    Span taps;
  };

  // Where two bands cross, in every sample.
  struct Region {
    Band rows, columns;
    int64_t pixels;
    Span tiles;
  };

  static std::vector<Band> bands(int64_t size, int64_t out_size, int64_t kernel, int64_t stride,
                                 int64_t padding, int64_t dilation) {
    std::vector<Band> result;
    for (int64_t position = 0; position < out_size;) {
      const int64_t start = position * stride - padding, room = size - 1 - start - (kernel - 1) * dilation;
      const Span taps{divide_up(std::max<int64_t>(-start, 0), dilation),
                      std::min(kernel, divide_up(std::max<int64_t>(size - start, 0), dilation))};
      if (result.empty() || result.back().taps.begin != taps.begin || result.back().taps.end != taps.end) {
        result.push_back({position, 0, taps});
      }
      const int64_t alike = start >= 0 && room >= 0 ? std::min(room / stride + 1, out_size - position) : 1;
      result.back().count += alike;
      position += alike;
    }
    return result;
  }

  void cut(const Region& region, int64_t pixel, int64_t count, PixelTile* tiles) const {
    const Geometry g = g_;
    const Band rows = region.rows, columns = region.columns;
    int64_t sample = pixel / columns.count / rows.count, row = pixel / columns.count % rows.count;
    int64_t column = pixel % columns.count, in = 0, out = 0;
    const auto locate = [&] {
      const int64_t y = rows.first + row, x = columns.first + column;
      const int64_t in_row = sample * g.height + y * g.stride_down - g.padding_above;
      in = (in_row * g.width + x * g.stride_across - g.padding_left) * g.channels;
      out = ((sample * g.out_height + y) * g.out_width + x) * g.out_channels;
    };
    locate();
    for (PixelTile* tile = tiles; tile < tiles + count; ++tile, pixel += pixels_) {
      const int64_t filled = std::min(pixels_, region.pixels - pixel);
      *tile = {rows.taps, columns.taps, filled, {}, {}};
      for (int64_t p = 0; p < filled; ++p) {
        tile->in[p] = in;
        tile->out[p] = out;
        in += g.stride_across * g.channels;
        out += g.out_channels;
        if (++column < columns.count) continue;
        column = 0;
        if (++row == rows.count) {
          row = 0;
          ++sample;
        }
        locate();
      }
    }
  }

  const Geometry g_;
  const int64_t pixels_;
  int64_t count_ = 0;
  std::vector<Region> regions_;
};

}  // namespace secinfer
