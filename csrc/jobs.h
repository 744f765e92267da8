// What the ops ask of the kernels, as plain data. The ops check it; the kernels trust it.
#pragma once

#include <cstdint>
#include <vector>

namespace secinfer {

// AES-128 in counter mode. A block is a little-endian counter followed by a little-endian nonce.
constexpr int kAesRounds = 10;
constexpr int kBlockBytes = 16;
constexpr int kRoundKeyBytes = (kAesRounds + 1) * kBlockBytes;

// Keystreams and bit planes come in rows.
constexpr int kRowBytes = 128;
constexpr int kRowBlocks = kRowBytes / kBlockBytes;

struct Stream {
  const uint8_t* round_keys;
  uint64_t nonce;
};

using Keystream = void (*)(Stream stream, uint64_t first_row, int64_t rows, void* out);
using CarrylessDot = void (*)(const uint64_t* a, const uint64_t* b, int64_t count, uint64_t sum[2]);

// ---- Convolution ----

// As secinfer.ops.geometry.Geometry.
struct Geometry {
  int64_t height, width, channels;
  int64_t out_height, out_width, out_channels;
  int64_t kernel_height, kernel_width;
  int64_t stride_down, stride_across;
  int64_t padding_above, padding_left;
  int64_t dilation_down, dilation_across;
  int64_t groups;

  bool depthwise() const { return groups > 1 && groups == channels && groups == out_channels; }
};

// Weights are stored in panels: one cache line of output channels for each tap and input channel. The
// last of several panels holds the last channels, and so may repeat some of the one before.
constexpr int kPanelBytes = 64;
constexpr int kMostPixels = 6;

struct Span {
  int64_t begin, end;
};

// A few output pixels that share the taps which fall inside the input.
struct PixelTile {
  Span rows, columns;  // of the kernel
  int64_t count;
  int64_t in[kMostPixels];  // where tap (0, 0) would read, which may lie outside the input
  int64_t out[kMostPixels];
};

struct ConvJob {
  Geometry geometry;
  const void* input;
  const void* weights;  // [groups, panels, taps, group channels, panel]; a depthwise layer is one group
  const void* bias;     // may be null
  void* output;
  int64_t panels;
};

// Winograd's methods give a square patch of outputs from a square of products. Each of those is a point, and
// has a group of the weights. As secinfer.ops.methods.PATCHES.
struct PatchShape {
  int64_t side, points_across;
};
constexpr int kPatchKinds = 3;
constexpr PatchShape kPatchShapes[kPatchKinds] = {{2, 4}, {3, 6}, {4, 6}};

// A few patches, and the scratch that they are worked on in.
struct PatchBlock {
  Span patches;
  void* spread;  // [points, patches, channels], with the points `point_bytes` apart
  int64_t point_bytes;
  void* products;     // [patches, points, the most panels at once]
  const void* zeros;  // for a pixel's channels, in or out
};

// ---- Rescaling in the clear ----

// As secinfer.plan.program.Rescale. The draws are uniform words, one an element, or null.
struct RescaleJob {
  const void* input;
  const void* rounding;
  const void* blurring;
  void* output;
  int64_t output_bytes;
  int64_t shift, kept, blur;  // `kept` is zero if nothing is checked
  bool rectify;
};

// ---- Stages: straight-line programs over tiles of elements ----

// A tile's word register has one row for each bit of the word, and its bit plane is a single row.
constexpr int kTileElements = kRowBytes * 8;

// As secinfer.ops.stage.Opcode, which says what each does.
enum class Opcode : int32_t {
  kLoad,
  kStore,
  kRead,
  kWrite,
  kRandom,
  kClear,
  kPack,
  kUnpack,
  kTranspose,
  kSpread,
  kAffine,
  kField,
  kAdd,
  kSubtract,
  kMultiply,
  kMultiplyAdd,
  kCopy,
  kNot,
  kXor,
  kAnd,
  kXorAnd,
  kDigest,
};

struct Instruction {
  Opcode opcode;
  int32_t target, a, b, c, d, e, f;
};

struct Buffer {
  void* data;
  int64_t element_bytes;  // 4 or 8 for one word an element, 1 for rows
  int64_t stride;         // bytes from one unit to the next
};

// Each unit has its own keys, its own tiles and its own part of every buffer.
struct StageJob {
  const Instruction* instructions;
  int64_t length;
  const Buffer* buffers;
  const uint8_t* round_keys;
  int64_t key_stride;
  uint64_t nonce;
  int64_t elements;       // in a unit
  int64_t tiles;          // in all units
  int64_t register_rows;  // that the instructions use
};

// What a CPU thread works with. Its digest instructions add to `digest`, a carry-less product.
struct StageScratch {
  Keystream keystream;
  CarrylessDot carryless_dot;
  void* registers;
  uint64_t digest[2];
};

// A random or digest instruction owns this many rows of its stream.
constexpr int kDrawRowBits = 37;

}  // namespace secinfer
