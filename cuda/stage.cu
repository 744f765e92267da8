// Runs a stage with eight threads for each tile. Each has one AES block of every row, so none waits for
// another.
#include <platform/device.h>

#include "aes.h"
#include "field.h"
#include "lanes.h"
#include "stage/arguments.h"
#include "stage/tile.h"
#include "workspace.h"

namespace secinfer {
namespace {

struct StageLaunch {
  StageJob job;
  Chunk* registers;  // [blocks, tiles of a block, rows, kRowBlocks]
  uint64_t* digest;  // may be null
};

template <class W>
struct BlockRing {
  using Word = W;
  using V = Lanes<Word>;
};

template <class Word>
class BlockRunner : public StageTile<BlockRunner<Word>, BlockRing<Word>, 1> {
  using V = Lanes<Word>;
  using Base = StageTile<BlockRunner, BlockRing<Word>, 1>;
  using Base::elements_, Base::lanes_, Base::kBits;

 public:
  SECINFER_DEVICE BlockRunner(const StageLaunch& launch, const AesTable& table, int64_t tile,
                              uint64_t& digest)
      : Base(launch.job, tile, own_registers(launch)), table_(table), digest_(digest) {}

  template <class Stored>
  SECINFER_DEVICE void load(const Stored* words, V* registers) const {
    take(words, kBits, elements_, registers);
  }

  template <class Stored>
  SECINFER_DEVICE void store(const V* registers, Stored* words) const {
    put(registers, kBits, elements_, words);
  }

  SECINFER_DEVICE void read(const Instruction& i, V* registers) const {
    take(this->rows(i), i.b, i.b * lanes_, registers);
  }

  SECINFER_DEVICE void write(const Instruction& i, const V* registers) const {
    put(registers, i.b, i.b * lanes_, this->rows(i));
  }

  SECINFER_DEVICE void draw(const Instruction& i, V* registers) const {
    for_each_drawn_row(i, [&](int row, const Chunk& drawn) { registers[row * kRowBlocks] = as<V>(drawn); });
  }

  SECINFER_DEVICE void digest(const Instruction& i, const V* registers) const {
    for_each_drawn_row(i, [&](int row, const Chunk& key) {
      V used = registers[row * kRowBlocks];
      SECINFER_DEVICE_UNROLL
      for (int k = 0; k < V::kCount; ++k) used.at[k] = lane() + k < lanes_ ? used.at[k] : 0;
      digest_ ^= inner_product(key, as<Chunk>(used));
    });
  }

 private:
  SECINFER_DEVICE static int block() { return thread_index() % kRowBlocks; }
  SECINFER_DEVICE static int lane() { return block() * V::kCount; }

  SECINFER_DEVICE static V* own_registers(const StageLaunch& launch) {
    const int64_t tile = (int64_t{block_index()} * kBlockThreads + thread_index()) / kRowBlocks;
    return reinterpret_cast<V*>(launch.registers) + tile * launch.job.register_rows * kRowBlocks + block();
  }

  template <class To, class From>
  SECINFER_DEVICE static To as(const From& from) {
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
  }

  template <class Work>
  SECINFER_DEVICE void for_each_drawn_row(const Instruction& i, const Work& work) const {
    const Stream stream = this->stream(i);
    const Aes aes(table_, stream.round_keys);
    for (int row = 0; row < i.b; ++row) {
      work(row, aes.stream_block(stream.nonce, (this->first_drawn_row(i) + row) * kRowBlocks + block()));
    }
  }

  template <class Stored>
  SECINFER_DEVICE bool moves_whole_blocks(const Stored* outside) const {
    return sizeof(Stored) == sizeof(Word) && elements_ == kTileElements && is_aligned(outside);
  }

  // Outside, the rows lie `lanes_` apart, and `count` words exist.
  template <class Stored>
  SECINFER_DEVICE void take(const Stored* outside, int rows, int count, V* registers) const {
    const bool whole = moves_whole_blocks(outside);
    for (int row = 0, at = lane(); row < rows; ++row, at += lanes_) {
      V words;
      if (whole) {
        words = *reinterpret_cast<const V*>(outside + at);
      } else {
        SECINFER_DEVICE_UNROLL
        for (int k = 0; k < V::kCount; ++k)
          words.at[k] = lane() + k < lanes_ && at + k < count ? outside[at + k] : 0;
      }
      registers[row * kRowBlocks] = words;
    }
  }

  template <class Stored>
  SECINFER_DEVICE void put(const V* registers, int rows, int count, Stored* outside) const {
    const bool whole = moves_whole_blocks(outside);
    for (int row = 0, at = lane(); row < rows; ++row, at += lanes_) {
      const V words = registers[row * kRowBlocks];
      if (whole) {
        *reinterpret_cast<V*>(outside + at) = words;
      } else {
        SECINFER_DEVICE_UNROLL
        for (int k = 0; k < V::kCount; ++k) {
          if (lane() + k < lanes_ && at + k < count) outside[at + k] = words.at[k];
        }
      }
    }
  }

  const AesTable& table_;
  uint64_t& digest_;
};

template <class Word>
SECINFER_KERNEL run_tiles(const StageLaunch launch) {
  const AesTable& table = load_aes_table();
  uint64_t digest = 0;
  for_each_item(launch.job.tiles * kRowBlocks,
                [&](int64_t item) { BlockRunner<Word>(launch, table, item / kRowBlocks, digest).run(); });
  if (launch.digest) xor_atomically(launch.digest, digest);
}

std::vector<Tensor> stage(const Tensor& program, const std::vector<Tensor>& inputs, const Tensor& round_keys,
                          int64_t nonce, int64_t elements, int64_t word_bits,
                          const std::vector<int64_t>& output_kinds) {
  const Device device(round_keys);
  for (const Tensor& input : inputs) device.read<void>(input);
  StageCall call(
      program, inputs, round_keys, nonce, elements, word_bits, output_kinds,
      [&](const std::vector<int64_t>& shape, ScalarType type) { return device.allocate(shape, type); });
  StageJob job = call.job;
  check_key_alignment(job.round_keys, job.key_stride);
  job.instructions = device.upload(job.instructions, job.length);
  job.buffers = device.upload(job.buffers, call.buffers.size());
  device.clear(call.digest, call.digest != nullptr);

  const Workspace space(device, job.tiles * kRowBlocks, job.register_rows * sizeof(Chunk), sizeof(AesTable));
  device.launch(call.word_bytes == 4 ? run_tiles<uint32_t> : run_tiles<uint64_t>, space.grid,
                StageLaunch{job, space.memory<Chunk>(), call.digest});
  return std::move(call.outputs);
}

}  // namespace

SECINFER_DEVICE_OPS(m) {
  m.impl("stage", TORCH_BOX(&stage));
}

}  // namespace secinfer
