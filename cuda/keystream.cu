// The AES generator.
#include <platform/device.h>

#include "aes.h"

namespace secinfer {
namespace {

struct KeystreamJob {
  Stream stream;
  uint8_t* output;
  int64_t size, blocks;
};

SECINFER_KERNEL generate_keystream(const KeystreamJob job) {
  const Aes aes(load_aes_table(), job.stream.round_keys);
  for_each_item(job.blocks, [&](int64_t counter) {
    const Chunk block = aes.stream_block(job.stream.nonce, counter);
    uint8_t* out = job.output + counter * kBlockBytes;
    const int64_t left = job.size - counter * kBlockBytes;
    if (left >= kBlockBytes) {
      *reinterpret_cast<Chunk*>(out) = block;
      return;
    }
    SECINFER_DEVICE_UNROLL
    for (int i = 0; i < kBlockBytes; ++i) {
      if (i < left) out[i] = block.words[i / 4] >> i % 4 * 8;
    }
  });
}

Tensor keystream(const Tensor& round_keys, int64_t nonce, int64_t size) {
  check_round_keys(round_keys);
  STD_TORCH_CHECK(size >= 0, "size must not be negative");
  const Device device(round_keys);
  Tensor output = device.allocate({size}, ScalarType::Byte);
  const Stream stream{device.read<uint8_t>(round_keys), static_cast<uint64_t>(nonce)};
  check_key_alignment(stream.round_keys);
  const int64_t blocks = divide_up(size, kBlockBytes);
  device.launch(generate_keystream, Grid::over(blocks, sizeof(AesTable)),
                {stream, static_cast<uint8_t*>(output.data_ptr()), size, blocks});
  return output;
}

}  // namespace

SECINFER_DEVICE_OPS(m) {
  m.impl("keystream", TORCH_BOX(&keystream));
}

}  // namespace secinfer
