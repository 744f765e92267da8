// A convolution as a matrix for each group: a row for each output pixel, whose entries are its window.
#pragma once

#include <cutlass/fast_math.h>
#include <platform/thread.h>

#include <cmath>

namespace secinfer {

// Where a row's first tap falls, which may be outside the image.
struct Corner {
  int64_t origin;  // of the group's channels in the sample
  int y, x;
};

// How far an entry lies from its row's corner.
struct Tap {
  int down, across, channel;
  bool exists;
};

class Windows {
 public:
  Windows(const Geometry& g, int64_t samples)
      : rows(tiled_count(1.0 * samples * g.out_height * g.out_width, "output pixels")),
        depth(tiled_count(1.0 * g.kernel_height * g.kernel_width * (g.channels / g.groups), "taps")),
        out_channels(tiled_count(g.out_channels, "output channels")),
        group_outputs(g.out_channels / g.groups),
        group_channels(g.channels / g.groups),
        in_size_(narrow_count(1.0 * g.height * g.width * g.channels, "elements in one sample")),
        channels_(g.channels),
        down_(g.height, g.out_height, g.kernel_height, g.stride_down, g.padding_above, g.dilation_down),
        across_(g.width, g.out_width, g.kernel_width, g.stride_across, g.padding_left, g.dilation_across),
        by_out_width_(g.out_width),
        by_out_height_(g.out_height),
        by_channels_(group_channels),
        by_kernel_width_(g.kernel_width) {}

  SECINFER_DEVICE Corner corner(int row, int group) const {
    int line, sample, y, x;
    by_out_width_(line, x, row);
    by_out_height_(sample, y, line);
    return {int64_t{sample} * in_size_ + group * group_channels, y * down_.stride - down_.padding,
            x * across_.stride - across_.padding};
  }

  // Entries past the depth exist only to fill a tile.
  SECINFER_DEVICE Tap tap(int entry) const {
    const bool exists = entry < depth;
    int position, channel, y, x;
    by_channels_(position, channel, exists ? entry : 0);
    by_kernel_width_(y, x, position);
    return {y * down_.dilation, x * across_.dilation, channel, exists};
  }

  // Whether the entry lies in the input, and not in padding. `at` is a valid position even if not.
  SECINFER_DEVICE bool locate(const Corner& corner, const Tap& tap, int64_t& at) const {
    const unsigned y = corner.y + tap.down, x = corner.x + tap.across;
    const bool inside = tap.exists && y < down_.size && x < across_.size;
    at = corner.origin + (inside ? (y * across_.size + x) * channels_ + tap.channel : 0);
    return inside;
  }

  int rows, depth, out_channels, group_outputs, group_channels;

 private:
  // Whole tiles reach a little past the count.
  static int tiled_count(double count, const char* what) {
    constexpr int kSlack = 1 << 12;
    return narrow_count(count + kSlack, what) - kSlack;
  }

  struct Axis {
    Axis(int64_t size, int64_t out_size, int64_t kernel, int64_t stride, int64_t padding, int64_t dilation)
        : size(size), stride(stride), padding(padding), dilation(dilation) {
      narrow_count(1.0 * out_size * stride + 1.0 * kernel * dilation + std::abs(1.0 * padding),
                   "positions along an axis");
    }

    unsigned size;
    int stride, padding, dilation;
  };

  int in_size_;
  unsigned channels_;
  Axis down_, across_;
  cutlass::FastDivmod by_out_width_, by_out_height_, by_channels_, by_kernel_width_;
};

template <class Word, class Weight>
struct Convolution {
  Windows windows;
  const Word* input;
  const Weight* weights;
  const Word* bias;  // may be null
  Word* output;
};

}  // namespace secinfer
