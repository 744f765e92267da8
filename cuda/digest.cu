// Each row's inner product with a keystream.
#include <platform/device.h>

#include "aes.h"
#include "field.h"

namespace secinfer {
namespace {

struct DigestJob {
  const uint32_t* words;
  const uint8_t* round_keys;
  uint64_t* digests;
  uint64_t nonce;
  int64_t key_stride, rows, row_words;
  int64_t strips;  // a thread takes one: every so many blocks of a row
};

SECINFER_KERNEL digest_strips(const DigestJob job) {
  const AesTable& table = load_aes_table();
  for_each_item(job.rows * job.strips, [&](int64_t item) {
    const int64_t row = item / job.strips;
    const uint32_t* words = job.words + row * job.row_words;
    const Aes aes(table, job.round_keys + row * job.key_stride);
    uint64_t sum = 0;
    for (int64_t block = item % job.strips; 4 * block < job.row_words; block += job.strips) {
      Chunk data;
      SECINFER_DEVICE_UNROLL
      for (int i = 0; i < 4; ++i) data.words[i] = 4 * block + i < job.row_words ? words[4 * block + i] : 0;
      sum ^= inner_product(aes.stream_block(job.nonce, block), data);
    }
    xor_atomically(job.digests + row, sum);
  });
}

Tensor digest(const Tensor& words, const Tensor& round_keys, int64_t nonce) {
  constexpr int64_t kStripWords = 64;
  const int64_t key_stride = check_digest(words, round_keys);
  const int64_t rows = words.size(0), row_words = words.size(1) * words.element_size() / 4;
  const Device device(words);
  Tensor output = device.allocate({rows}, ScalarType::Long);
  const DigestJob job{device.read<uint32_t>(words),
                      device.read<uint8_t>(round_keys),
                      static_cast<uint64_t*>(output.data_ptr()),
                      static_cast<uint64_t>(nonce),
                      key_stride,
                      rows,
                      row_words,
                      divide_up(row_words, kStripWords)};
  check_key_alignment(job.round_keys);
  device.clear(job.digests, rows);
  device.launch(digest_strips, Grid::over(rows * job.strips, sizeof(AesTable)), job);
  return output;
}

}  // namespace

SECINFER_DEVICE_OPS(m) {
  m.impl("digest", TORCH_BOX(&digest));
}

}  // namespace secinfer
