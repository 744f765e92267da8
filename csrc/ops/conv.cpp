// Checks a convolution, cuts its output into tiles, and shares them among the threads.
#include "ops/tensors.h"

namespace secinfer {
namespace {

// Output positions along one axis whose taps inside the input are the same.
struct Band {
  Span positions, taps;
};

std::vector<Band> bands(int64_t size, int64_t out_size, int64_t kernel, int64_t stride, int64_t padding,
                        int64_t dilation) {
  std::vector<Band> result;
  for (int64_t position = 0; position < out_size; ++position) {
    const int64_t start = position * stride - padding;
    const Span taps{divide_up(std::max<int64_t>(-start, 0), dilation),
                    std::min(kernel, divide_up(std::max<int64_t>(size - start, 0), dilation))};
    if (result.empty() || result.back().taps.begin != taps.begin || result.back().taps.end != taps.end) {
      result.push_back({{position, position}, taps});
    }
    ++result.back().positions.end;
  }
  return result;
}

// No tile ever multiplies padding, which is more than half the taps on the smallest images.
std::vector<PixelTile> cut_tiles(const Geometry& g, int64_t samples, int64_t pixels) {
  const auto down =
      bands(g.height, g.out_height, g.kernel_height, g.stride_down, g.padding_above, g.dilation_down);
  const auto across =
      bands(g.width, g.out_width, g.kernel_width, g.stride_across, g.padding_left, g.dilation_across);
  std::vector<PixelTile> tiles;
  tiles.reserve(samples * g.out_height * g.out_width / pixels + down.size() * across.size());
  for (const Band& rows : down) {
    for (const Band& columns : across) {
      PixelTile* tile = nullptr;
      for (int64_t sample = 0; sample < samples; ++sample) {
        for (int64_t y = rows.positions.begin; y < rows.positions.end; ++y) {
          const int64_t in_row = (sample * g.height + y * g.stride_down - g.padding_above) * g.width;
          const int64_t out_row = (sample * g.out_height + y) * g.out_width;
          for (int64_t x = columns.positions.begin; x < columns.positions.end; ++x) {
            if (!tile || tile->count == pixels) {
              tile = &tiles.emplace_back(PixelTile{rows.taps, columns.taps, 0, {}, {}});
            }
            tile->in[tile->count] = (in_row + x * g.stride_across - g.padding_left) * g.channels;
            tile->out[tile->count++] = (out_row + x) * g.out_channels;
          }
        }
      }
    }
  }
  return tiles;
}

// A convolution whose operands have been checked. Its weights are `groups` sets of panels, `depth` deep.
struct Checked {
  Checked(const Tensor& input, const Tensor& weights, const std::optional<Tensor>& bias, const Geometry& g,
          int64_t groups, int64_t group_outputs, int64_t depth)
      : word_bytes(check_conv(input, bias, g)), kernels(instruction_set().ring(word_bytes)) {
    const int64_t panel_words = kPanelBytes / word_bytes, panels = divide_up(group_outputs, panel_words);
    check_dense(weights, input.scalar_type(), "weights");
    STD_TORCH_CHECK(weights.numel() == groups * panels * depth * panel_words,
                    "weights do not match the geometry");
    output = allocate({input.size(0), g.out_height * g.out_width * g.out_channels}, input.scalar_type());
    job = {g,     input.data_ptr(), weights.data_ptr(), bias ? bias->data_ptr() : nullptr, output.data_ptr(),
           panels};
  }

  int64_t word_bytes;
  const RingKernels& kernels;
  Tensor output;
  ConvJob job{};
};

Tensor conv(const Tensor& input, const Tensor& weights, const std::optional<Tensor>& bias,
            const std::vector<int64_t>& geometry) {
  const Geometry g = read_geometry(geometry);
  const int64_t groups = g.depthwise() ? 1 : g.groups;
  const int64_t depth = g.kernel_height * g.kernel_width * (g.channels / g.groups);
  const Checked checked(input, weights, bias, g, groups, g.out_channels / groups, depth);
  const RingKernels& kernels = checked.kernels;
  const int64_t panels = checked.job.panels;
  const std::vector<PixelTile> tiles = cut_tiles(g, input.size(0), kernels.pixels);

  // A block of pixels stays in cache while every panel of weights passes over it.
  constexpr int64_t kBlockPixels = 144;
  const auto count = static_cast<int64_t>(tiles.size());
  const int64_t blocks = divide_up(count, kBlockPixels / kernels.pixels);
  const int64_t block_tiles = divide_up(count, std::max<int64_t>(blocks, 1));
  const int64_t strips = divide_up(panels, kernels.panels);
  in_parallel(blocks * groups * strips, block_tiles * kernels.pixels * depth * kernels.panels,
              [&](Span items) {
                for (int64_t item = items.begin; item < items.end; ++item) {
                  const int64_t panel = item % strips * kernels.panels;
                  const int64_t first = item / strips / groups * block_tiles;
                  kernels.convolve(checked.job, tiles.data() + first, std::min(block_tiles, count - first),
                                   item / strips % groups, {panel, std::min(panels, panel + kernels.panels)});
                }
              });
  return checked.output;
}

Tensor winograd(const Tensor& input, const Tensor& weights, const std::optional<Tensor>& bias,
                const std::vector<int64_t>& geometry) {
  const Geometry g = read_geometry(geometry);
  const int64_t steps = g.stride_down * g.stride_across * g.dilation_down * g.dilation_across;
  STD_TORCH_CHECK(g.kernel_height == 3 && g.kernel_width == 3 && steps == 1 && g.groups == 1,
                  "winograd takes only plain 3x3 convolutions");
  const Checked checked(input, weights, bias, g, kPatchPoints, g.out_channels, g.channels);
  const int64_t patches = input.size(0) * divide_up(g.out_height, 2) * divide_up(g.out_width, 2);
  const int64_t points = int64_t{kPatchPoints} * kBlockPatches;
  in_parallel(divide_up(patches, kBlockPatches), points * g.channels * checked.job.panels, [&](Span blocks) {
    void* scratch = thread_scratch((points + 1) * (g.channels + g.out_channels) * checked.word_bytes);
    for (int64_t first = blocks.begin * kBlockPatches; first < blocks.end * kBlockPatches;
         first += kBlockPatches) {
      checked.kernels.winograd(checked.job, {first, std::min(patches, first + kBlockPatches)}, scratch);
    }
  });
  return checked.output;
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(secinfer, CPU, m) {
  m.impl("conv", TORCH_BOX(&conv));
  m.impl("winograd", TORCH_BOX(&winograd));
}

}  // namespace secinfer
