// Checks a convolution, and shares its blocks of pixels and strips of panels among the threads.
#include "ops/tensors.h"
#include "ops/tiling.h"

namespace secinfer {
namespace {

// A block stays in cache while every panel of weights passes over it.
constexpr int64_t kBlockPixels = 144, kBlockPatches = 36;

// A convolution whose operands have been checked. Its weights are `groups` sets of panels, `depth` deep.
struct Checked {
  Checked(const Tensor& input, const Tensor& weights, const std::optional<Tensor>& bias, const Geometry& g,
          bool narrow, int64_t groups, int64_t group_outputs, int64_t depth)
      : input_bytes(check_conv(input, std::nullopt, g)), word_bytes(check_ring(weights, "weights")) {
    STD_TORCH_CHECK(input_bytes == (narrow ? 4 : word_bytes), "input has the wrong dtype for the weights");
    check_bias(bias, weights.scalar_type(), g);
    const RingKernels& ring = instruction_set().ring(word_bytes);
    kernels = narrow ? ring.narrow_conv : &ring.conv;
    const int64_t panel_words = kPanelBytes / word_bytes, panels = divide_up(group_outputs, panel_words);
    STD_TORCH_CHECK(weights.numel() == groups * panels * depth * panel_words,
                    "weights do not match the geometry");
    fills_a_panel = group_outputs >= panel_words;
    strips = divide_up(std::max<int64_t>(group_outputs / panel_words, 1), kernels->panels);
    output = allocate({input.size(0), g.out_height * g.out_width * g.out_channels}, weights.scalar_type());
    job = {g,     input.data_ptr(), weights.data_ptr(), bias ? bias->data_ptr() : nullptr, output.data_ptr(),
           panels};
  }

  // A panel that overlaps the one before goes with it, so that no two threads write one output.
  Span strip(int64_t number) const {
    return {number * kernels->panels, number + 1 == strips ? job.panels : (number + 1) * kernels->panels};
  }

  int64_t input_bytes, word_bytes, strips;
  bool fills_a_panel;
  const ConvKernels* kernels;
  Tensor output;
  ConvJob job{};
};

// Tiles in blocks of nearly one size, so that threads with as many blocks finish together.
struct Blocks {
  Blocks(int64_t all_tiles, int64_t most) : tiles(all_tiles), count(divide_up(tiles, most)) {}

  Span operator[](int64_t block) const { return {block * tiles / count, (block + 1) * tiles / count}; }
  int64_t largest() const { return divide_up(tiles, std::max<int64_t>(count, 1)); }

  int64_t tiles, count;
};

template <bool kNarrow>
Tensor conv(const Tensor& input, const Tensor& weights, const std::optional<Tensor>& bias,
            const std::vector<int64_t>& geometry) {
  const Geometry g = read_geometry(geometry);
  const int64_t groups = g.depthwise() ? 1 : g.groups;
  const int64_t depth = g.kernel_height * g.kernel_width * (g.channels / g.groups);
  const Checked checked(input, weights, bias, g, kNarrow, groups, g.out_channels / groups, depth);
  STD_TORCH_CHECK(checked.fills_a_panel || !g.depthwise(), "a depthwise layer must fill a panel");
  const ConvKernels& kernels = *checked.kernels;
  const Tiling tiling(g, input.size(0), kernels.pixels);
  const Blocks blocks(tiling.count(), kBlockPixels / kernels.pixels);
  const int64_t block_items = groups * checked.strips;
  const int64_t cycles = blocks.largest() * kernels.pixels * (depth + 8) * kernels.panels;
  in_parallel(blocks.count * block_items, cycles, [&](Span items) {
    PixelTile tiles[kBlockPixels];
    for (int64_t item = items.begin; item < items.end; ++item) {
      const Span block = blocks[item / block_items];
      const int64_t within = item % block_items;
      if (within == 0 || item == items.begin) tiling.cut(block, tiles);
      kernels.convolve(checked.job, tiles, block.end - block.begin, within / checked.strips,
                       checked.strip(within % checked.strips));
    }
  });
  return checked.output;
}

Tensor winograd(const Tensor& input, const Tensor& weights, const std::optional<Tensor>& bias,
                const std::vector<int64_t>& geometry, int64_t kind, bool narrow) {
  const Geometry g = read_geometry(geometry);
  const int64_t steps = g.stride_down * g.stride_across * g.dilation_down * g.dilation_across;
  STD_TORCH_CHECK(g.kernel_height == 3 && g.kernel_width == 3 && steps == 1 && g.groups == 1,
                  "winograd takes only plain 3x3 convolutions");
  STD_TORCH_CHECK(kind >= 0 && kind < kPatchKinds, "there is no such kind of patch");
  const PatchShape shape = kPatchShapes[kind];
  const int64_t points = shape.points_across * shape.points_across;
  const Checked checked(input, weights, bias, g, narrow, points, g.out_channels, g.channels);
  const int64_t pixel_bytes = g.channels * checked.input_bytes;
  STD_TORCH_CHECK(checked.fills_a_panel && pixel_bytes >= kPanelBytes,
                  "winograd's channels must fill a panel");
  const PatchKernels& kernels = checked.kernels->patches[kind];
  STD_TORCH_CHECK(kernels.spread, "winograd does not take pairs");

  const int64_t patches =
      input.size(0) * divide_up(g.out_height, shape.side) * divide_up(g.out_width, shape.side);
  const int64_t tile_patches = checked.kernels->pixels;
  const Blocks blocks(divide_up(patches, tile_patches), kBlockPatches / tile_patches);
  const int64_t block_patches = blocks.largest() * tile_patches;
  // An odd number of cache lines, so that the points fall in different sets of the cache.
  const int64_t point_bytes = (divide_up(block_patches * pixel_bytes, kPanelBytes) | 1) * kPanelBytes;
  const int64_t product_bytes = points * block_patches * checked.kernels->panels * kPanelBytes;
  const int64_t zero_bytes = std::max(pixel_bytes, g.out_channels * checked.word_bytes);
  const int64_t cycles = points * block_patches * g.channels * checked.kernels->panels;
  in_parallel(blocks.count * checked.strips, cycles, [&](Span items) {
    auto* spread = static_cast<uint8_t*>(thread_scratch(points * point_bytes + product_bytes + zero_bytes));
    uint8_t *products = spread + points * point_bytes, *zeros = products + product_bytes;
    std::fill_n(zeros, zero_bytes, 0);
    for (int64_t item = items.begin; item < items.end; ++item) {
      const Span tiles = blocks[item / checked.strips];
      const Span own{tiles.begin * tile_patches, std::min(patches, tiles.end * tile_patches)};
      const PatchBlock block{own, spread, point_bytes, products, zeros};
      const int64_t strip = item % checked.strips;
      if (strip == 0 || item == items.begin) kernels.spread(checked.job, block);
      kernels.collect(checked.job, block, checked.strip(strip));
    }
  });
  return checked.output;
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(secinfer, CPU, m) {
  m.impl("conv", TORCH_BOX(&conv<false>));
  m.impl("narrow_conv", TORCH_BOX(&conv<true>));
  m.impl("winograd", TORCH_BOX(&winograd));
}

}  // namespace secinfer
