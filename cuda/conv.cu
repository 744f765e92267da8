// Checks a convolution, and picks its kernel by how secinfer.ops.limbs has laid out its weights.
#include <platform/device.h>

#include "tiled_conv.h"

namespace secinfer {
namespace {

// For groups too thin to fill a tile, as in a depthwise layer. The weights are [depth, out channels].
template <class Word>
SECINFER_KERNEL convolve_directly(const Convolution<Word, Word> job) {
  const Windows& windows = job.windows;
  for_each_item(int64_t{windows.rows} * windows.out_channels, [&](int64_t item) {
    const int channel = item % windows.out_channels;
    const Corner corner = windows.corner(item / windows.out_channels, channel / windows.group_outputs);
    Word sum = job.bias ? job.bias[channel] : 0;
    for (int entry = 0; entry < windows.depth; ++entry) {
      int64_t at;
      if (!windows.locate(corner, windows.tap(entry), at)) continue;
      sum += job.input[at] * job.weights[int64_t{entry} * windows.out_channels + channel];
    }
    job.output[item] = sum;
  });
}

template <class Word>
void launch(const Device& device, const Convolution<Word, Word>& job, const Tensor& weights) {
  const Windows& windows = job.windows;
  STD_TORCH_CHECK(
      weights.dim() == 2 && weights.size(0) == windows.depth && weights.size(1) == windows.out_channels,
      "weights do not match the geometry");
  device.launch(convolve_directly<Word>, Grid::over(int64_t{windows.rows} * windows.out_channels), job);
}

template <class Word, int kLimbs = sizeof(Word)>
void launch_tiles(const Device& device, const TiledJob<Word>& job, int blocks, int64_t limbs) {
  if (limbs == kLimbs) {
    device.launch(convolve_tiles<Word, kLimbs>, {blocks, sizeof(typename Tile<Word, kLimbs>::Shared)}, job);
  } else if constexpr (kLimbs > 1) {
    launch_tiles<Word, kLimbs / 2>(device, job, blocks, limbs);
  } else {
    STD_TORCH_CHECK(false, "weights must have 1, 2, 4 or 8 limbs, and no more than a word");
  }
}

template <class Word>
void launch(const Device& device, const Convolution<Word, int8_t>& convolution, const Tensor& weights) {
  constexpr int64_t kBandTiles = 8;
  const Windows& windows = convolution.windows;
  const int groups = windows.out_channels / windows.group_outputs;
  const int64_t row_tiles = divide_up(windows.rows, kTileRows);
  TiledJob<Word> job{convolution, {}};
  Tiling& tiling = job.tiling;
  tiling.steps = divide_up(windows.depth, kStepDepth);
  tiling.column_tiles = divide_up(windows.group_outputs, Diagonals<Word>::kColumns);
  tiling.band_tiles = std::clamp<int64_t>(row_tiles, 1, kBandTiles);
  tiling.bands = divide_up(row_tiles, tiling.band_tiles);
  tiling.whole_chunks = windows.group_channels * sizeof(Word) % sizeof(Chunk) == 0 && is_aligned(job.input);
  STD_TORCH_CHECK(weights.dim() == 5 && weights.size(0) == groups && weights.size(1) == tiling.column_tiles &&
                      weights.size(2) == tiling.steps && weights.size(4) == Diagonals<Word>::kPlaneBytes,
                  "weights do not match the geometry");
  STD_TORCH_CHECK(is_aligned(job.weights), "weights must be aligned to 16 bytes");
  const int blocks =
      narrow_count(1.0 * groups * tiling.bands * tiling.column_tiles * tiling.band_tiles, "tiles");
  launch_tiles(device, job, blocks, weights.size(3));
}

template <class Word, class Weight>
Tensor convolve(const Tensor& input, const Tensor& weights, const std::optional<Tensor>& bias,
                const Geometry& g) {
  const Device device(input);
  const Windows windows(g, input.size(0));
  Tensor output =
      device.allocate({input.size(0), g.out_height * g.out_width * g.out_channels}, input.scalar_type());
  const Convolution<Word, Weight> job{windows, device.read<Word>(input), device.read<Weight>(weights),
                                      bias ? device.read<Word>(*bias) : nullptr,
                                      static_cast<Word*>(output.data_ptr())};
  launch(device, job, weights);
  return output;
}

Tensor conv(const Tensor& input, const Tensor& weights, const std::optional<Tensor>& bias,
            const std::vector<int64_t>& geometry) {
  const Geometry g = read_geometry(geometry);
  const bool wide = check_conv(input, bias, g) == 8;
  if (weights.scalar_type() == ScalarType::Char) {
    check_dense(weights, ScalarType::Char, "weights");
    return (wide ? convolve<uint64_t, int8_t> : convolve<uint32_t, int8_t>)(input, weights, bias, g);
  }
  check_dense(weights, input.scalar_type(), "weights");
  return (wide ? convolve<uint64_t, uint64_t> : convolve<uint32_t, uint32_t>)(input, weights, bias, g);
}

}  // namespace

SECINFER_DEVICE_OPS(m) {
  m.impl("conv", TORCH_BOX(&conv));
}

}  // namespace secinfer
