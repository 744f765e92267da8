// The AES generator, and the universal hash that it keys.
#include "ops/field.h"
#include "ops/tensors.h"

namespace secinfer {
namespace {

Stream read_stream(const Tensor& round_keys, int64_t nonce) {
  check_round_keys(round_keys);
  return {static_cast<const uint8_t*>(round_keys.data_ptr()), static_cast<uint64_t>(nonce)};
}

Tensor expand_key(const Tensor& key) {
  check_dense(key, ScalarType::Byte, "key");
  STD_TORCH_CHECK(key.numel() == kBlockBytes, "a key has 16 bytes");
  Tensor round_keys = allocate({kRoundKeyBytes}, ScalarType::Byte);
  expand_aes_key(static_cast<const uint8_t*>(key.data_ptr()), static_cast<uint8_t*>(round_keys.data_ptr()));
  return round_keys;
}

Tensor keystream(const Tensor& round_keys, int64_t nonce, int64_t size) {
  const Stream stream = read_stream(round_keys, nonce);
  STD_TORCH_CHECK(size >= 0, "size must not be negative");
  Tensor output = allocate({size}, ScalarType::Byte);
  auto* out = static_cast<uint8_t*>(output.data_ptr());
  const Keystream generate = instruction_set().crypto.keystream;
  const int64_t rows = size / kRowBytes;
  in_parallel(rows, 32, [&](Span part) {
    generate(stream, part.begin, part.end - part.begin, out + part.begin * kRowBytes);
  });
  uint8_t last[kRowBytes];
  generate(stream, rows, 1, last);
  std::copy_n(last, size % kRowBytes, out + rows * kRowBytes);
  return output;
}

uint64_t inner_product(const CryptoKernels& crypto, Stream stream, const uint8_t* data, int64_t size) {
  constexpr int64_t kRows = 32, kBytes = kRows * kRowBytes;
  uint64_t key[kBytes / 8], part[kBytes / 8], product[2], sum = 0;
  for (int64_t done = 0; done < size; done += kBytes) {
    const int64_t bytes = std::min(kBytes, size - done), rows = divide_up(bytes, kRowBytes);
    auto* padded = reinterpret_cast<uint8_t*>(part);
    std::fill(std::copy_n(data + done, bytes, padded), padded + rows * kRowBytes, 0);
    crypto.keystream(stream, done / kRowBytes, rows, key);
    crypto.carryless_dot(key, part, rows * kRowBytes / 8, product);
    sum ^= reduce(product);
  }
  return sum;
}

Tensor digest(const Tensor& words, const Tensor& round_keys, int64_t nonce) {
  const int64_t key_stride = check_digest(words, round_keys);
  const int64_t samples = words.size(0), bytes = words.size(1) * static_cast<int64_t>(words.element_size());
  const auto* keys = static_cast<const uint8_t*>(round_keys.data_ptr());
  Tensor output = allocate({samples}, ScalarType::Long);
  const auto* in = static_cast<const uint8_t*>(words.data_ptr());
  auto* out = static_cast<uint64_t*>(output.data_ptr());
  const CryptoKernels& crypto = instruction_set().crypto;
  in_parallel(samples, bytes / 2, [&](Span part) {
    for (int64_t s = part.begin; s < part.end; ++s) {
      const Stream stream{keys + s * key_stride, static_cast<uint64_t>(nonce)};
      out[s] = inner_product(crypto, stream, in + s * bytes, bytes);
    }
  });
  return output;
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(secinfer, CPU, m) {
  m.impl("expand_key", TORCH_BOX(&expand_key));
  m.impl("keystream", TORCH_BOX(&keystream));
  m.impl("digest", TORCH_BOX(&digest));
}

}  // namespace secinfer
