// Oblivious transfer extension (SoftSpoken: Roy, ePrint 2022/192).
#include "kernels/bits.h"
#include "ops/offset.h"

namespace secinfer {
namespace {

using Block = Vector<uint64_t, kBlockBytes>;

constexpr int kKeyBits = 8 * kBlockBytes;
constexpr int kTileRows = 4;
constexpr int kTileBlocks = kTileRows * kRowBlocks;
constexpr int kColumnStride = kKeyBits + 4;  // keeps a tile's columns in different cache sets

// A matrix with a row for each bit of a key, and a column for each transfer.
struct Extension {
  const uint8_t* leaves;
  uint64_t nonce;
  int64_t blocks;          // in a row
  const uint64_t* offset;  // the sender's, or null
  const uint8_t* choices;  // the receiver's, or null
  uint8_t* corrections;    // a row for each tree, which the receiver writes and the sender reads
  uint8_t* rows;           // may be null
  uint8_t* keys;
};

// The small-field VOLE: row j of a tree sums the streams of the leaves whose number has bit j set.
template <int kDepth>
void sum_tree(const Extension& job, int64_t tree, Span blocks, Block* matrix) {
  constexpr int kLeaves = 1 << kDepth;
  Block streams[kLeaves][kTileBlocks];
  const Keystream generate = instruction_set().crypto.keystream;
  for (int leaf = 0; leaf < kLeaves; ++leaf) {
    generate({job.leaves + (tree * kLeaves + leaf) * kRoundKeyBytes, job.nonce}, blocks.begin / kRowBlocks,
             divide_up(blocks.end - blocks.begin, kRowBlocks), streams[leaf]);
  }
  const uint64_t missing = job.offset ? job.offset[tree * kDepth / 64] >> tree * kDepth % 64 : 0;
  for (int64_t at = blocks.begin; at < blocks.end; ++at) {
    uint8_t* correction = job.corrections + (tree * job.blocks + at) * kBlockBytes;
    const Block received = job.offset ? load<Block>(correction) : Block{};
    Block sums[kLeaves];
    SECINFER_UNROLL
    for (int leaf = 0; leaf < kLeaves; ++leaf) sums[leaf] = streams[leaf][at - blocks.begin];
    SECINFER_UNROLL
    for (int bit = 0; bit < kDepth; ++bit) {
      Block row = received & (0 - (missing >> bit & 1));
      SECINFER_UNROLL
      for (int64_t pair = 0; pair < kLeaves >> (bit + 1); ++pair) {
        row ^= sums[2 * pair + 1];
        sums[pair] = sums[2 * pair] ^ sums[2 * pair + 1];
      }
      matrix[(at - blocks.begin) * kColumnStride + tree * kDepth + bit] = row;
    }
    if (job.choices) store<Block>(correction, sums[0] ^ load<Block>(job.choices + at * kBlockBytes));
  }
}

template <int kDepth>
void extend_tile(const Extension& job, Span blocks) {
  auto* matrix = static_cast<Block*>(thread_scratch(int64_t{kTileBlocks} * kColumnStride * kBlockBytes));
  for (int tree = 0; tree < kKeyBits / kDepth; ++tree) sum_tree<kDepth>(job, tree, blocks, matrix);
  for (int64_t at = blocks.begin; at < blocks.end; ++at) {
    Block *low = matrix + (at - blocks.begin) * kColumnStride, *high = low + 64;
    for (int row = 0; job.rows && row < kKeyBits; ++row) {
      store<Block>(job.rows + (row * job.blocks + at) * kBlockBytes, low[row]);
    }
    transpose<uint64_t, 1>(low, low);
    transpose<uint64_t, 1>(high, high);
    uint8_t* keys = job.keys + at * kKeyBits * kBlockBytes;
    for (int64_t i = 0; i < 64; ++i) {
      store<Block>(keys + i * kBlockBytes, Block{low[i][0], high[i][0]});
      store<Block>(keys + (64 + i) * kBlockBytes, Block{low[i][1], high[i][1]});
    }
  }
}

Tensor extend(const Tensor& leaves, int64_t nonce, const uint64_t* offset, const uint8_t* choices,
              const Tensor& corrections, const std::optional<Tensor>& rows) {
  check_dense(leaves, ScalarType::Byte, "leaves");
  check_dense(corrections, ScalarType::Byte, "corrections");
  STD_TORCH_CHECK(corrections.dim() == 2 && corrections.size(1) % kBlockBytes == 0,
                  "corrections must be rows of whole blocks");
  const int64_t trees = corrections.size(0), blocks = corrections.size(1) / kBlockBytes;
  const int64_t depth = trees == kKeyBits ? 1 : 4;
  STD_TORCH_CHECK(trees * depth == kKeyBits && leaves.numel() == (trees << depth) * kRoundKeyBytes,
                  "leaves and corrections must belong to trees of depth 1 or 4");
  if (rows) {
    check_dense(*rows, ScalarType::Long, "rows");
    STD_TORCH_CHECK(rows->numel() == blocks * kKeyBits * 2, "rows must be as large as the keys");
  }
  Tensor keys = allocate({blocks * kKeyBits, 2}, ScalarType::Long);
  const Extension job{static_cast<const uint8_t*>(leaves.data_ptr()),
                      static_cast<uint64_t>(nonce),
                      blocks,
                      offset,
                      choices,
                      static_cast<uint8_t*>(corrections.data_ptr()),
                      rows ? static_cast<uint8_t*>(rows->data_ptr()) : nullptr,
                      static_cast<uint8_t*>(keys.data_ptr())};
  const auto run = depth == 1 ? extend_tile<1> : extend_tile<4>;
  in_parallel(divide_up(blocks, kTileBlocks), int64_t{30} * kKeyBits * kTileBlocks, [&](Span tiles) {
    for (int64_t tile = tiles.begin; tile < tiles.end; ++tile) {
      run(job, {tile * kTileBlocks, std::min(blocks, (tile + 1) * kTileBlocks)});
    }
  });
  return keys;
}

Tensor choose_keys(const Tensor& leaves, int64_t nonce, const Tensor& choices, const Tensor& corrections,
                   const std::optional<Tensor>& rows) {
  check_dense(choices, ScalarType::Byte, "choices");
  STD_TORCH_CHECK(corrections.dim() == 2 && choices.numel() == corrections.size(1),
                  "choices must be as long as a row of corrections");
  return extend(leaves, nonce, nullptr, static_cast<const uint8_t*>(choices.data_ptr()), corrections, rows);
}

Tensor offer_keys(const Tensor& leaves, int64_t nonce, const Tensor& offset, const Tensor& corrections,
                  const std::optional<Tensor>& rows) {
  return extend(leaves, nonce, read_offset(offset), nullptr, corrections, rows);
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(secinfer, m) {
  m.def(
      "choose_keys(Tensor leaves, int nonce, Tensor choices, Tensor(a!) corrections, Tensor(b!)? rows) -> "
      "Tensor");
  m.def(
      "offer_keys(Tensor leaves, int nonce, Tensor offset, Tensor corrections, Tensor(a!)? rows) -> Tensor");
}

STABLE_TORCH_LIBRARY_IMPL(secinfer, CPU, m) {
  m.impl("choose_keys", TORCH_BOX(&choose_keys));
  m.impl("offer_keys", TORCH_BOX(&offer_keys));
}

}  // namespace secinfer
