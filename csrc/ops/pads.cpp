// The hash that turns a transfer's keys into pads, and transfers of words under those pads.
#include <tuple>

#include "kernels/vector.h"
#include "ops/offset.h"
#include "tables/items.h"

namespace secinfer {
namespace {

using Block = Vector<uint64_t, kBlockBytes>;

constexpr int kHashedKeys = 8 * kEncryptedBlocks;
static_assert(kHashedKeys % kPackedGroup == 0, "a tile fills whole words of a message");

template <int kBytes>
void store_pads(const Block* inner, const Block* outer, int64_t count, int64_t stride, uint8_t* out) {
  for (int64_t i = 0; i < count; ++i) {
    const Block pad = inner[i] ^ outer[i];
    std::memcpy(out + i * stride, &pad, kBytes);
  }
}

// H(x, t) = AES(AES(x) ^ t) ^ AES(x) (Guo, Katz, Wang and Yu, ePrint 2019/074), under a stream's first block.
class Hashing {
 public:
  Hashing(const Tensor& keys, const Tensor& stream_keys, int64_t nonce, int64_t pad_bytes)
      : pad_bytes_(pad_bytes) {
    check_dense(keys, ScalarType::Long, "keys");
    check_round_keys(stream_keys);
    STD_TORCH_CHECK(keys.dim() == 2 && keys.size(1) == 2, "keys must be rows of two words");
    STD_TORCH_CHECK(pad_bytes > 0 && pad_bytes % 4 == 0, "a pad must be whole 32-bit words");
    keys_ = static_cast<const uint8_t*>(keys.data_ptr());
    count_ = keys.size(0);
    uint8_t row[kRowBytes];
    const Stream stream{static_cast<const uint8_t*>(stream_keys.data_ptr()), static_cast<uint64_t>(nonce)};
    instruction_set().crypto.keystream(stream, 0, 1, row);
    expand_aes_key(row, round_keys_);
  }

  // Calls work(first, count) for runs of at most kHashedKeys.
  template <class Work>
  void for_each_tile(const Work& work) const {
    in_parallel(divide_up(count_, kHashedKeys), kHashedKeys * (8 + pad_bytes_ / 2), [&](Span tiles) {
      for (int64_t first = tiles.begin * kHashedKeys; first < tiles.end * kHashedKeys; first += kHashedKeys)
        work(first, std::min<int64_t>(kHashedKeys, count_ - first));
    });
  }

  void fill(int64_t first, int64_t count, Block offset, void* pads) const {
    const auto encrypt = instruction_set().crypto.encrypt;
    const int64_t padded = divide_up(count, kEncryptedBlocks) * kEncryptedBlocks;
    Block inner[kHashedKeys], outer[kHashedKeys];
    for (int64_t i = 0; i < count; ++i) inner[i] = load<Block>(keys_ + (first + i) * kBlockBytes) ^ offset;
    std::fill(inner + count, inner + padded, Block{});
    encrypt(round_keys_, inner, padded);
    for (int64_t done = 0; done < pad_bytes_; done += kBlockBytes) {
      Block tweak{static_cast<uint64_t>(first * pad_bytes_ + done), 0};
      const Block step{static_cast<uint64_t>(pad_bytes_), 0};
      for (int64_t i = 0; i < padded; ++i, tweak += step) outer[i] = inner[i] ^ tweak;
      encrypt(round_keys_, outer, padded);
      const int64_t left = pad_bytes_ - done;
      const auto put = left == 4    ? store_pads<4>
                       : left == 8  ? store_pads<8>
                       : left == 12 ? store_pads<12>
                                    : store_pads<kBlockBytes>;
      put(inner, outer, count, pad_bytes_, static_cast<uint8_t*>(pads) + done);
    }
  }

 private:
  const uint8_t* keys_;
  int64_t count_, pad_bytes_;
  uint8_t round_keys_[kRoundKeyBytes];
};

Tensor hash_keys(const Tensor& keys, const std::optional<Tensor>& offset, const Tensor& round_keys,
                 int64_t nonce, int64_t pad_bytes) {
  const Hashing hashing(keys, round_keys, nonce, pad_bytes);
  const Block added = offset ? load<Block>(read_offset(*offset)) : Block{};
  Tensor pads = allocate({keys.size(0), pad_bytes}, ScalarType::Byte);
  auto* out = static_cast<uint8_t*>(pads.data_ptr());
  hashing.for_each_tile(
      [&](int64_t first, int64_t count) { hashing.fill(first, count, added, out + first * pad_bytes); });
  return pads;
}

// Words are shared by their sum, or else under XOR.
template <class Element, bool kExclusive>
struct Sharing {
  using Word = Element;
  static SECINFER_INLINE Word plus(Word a, Word b) { return kExclusive ? a ^ b : a + b; }
  static SECINFER_INLINE Word minus(Word a, Word b) { return kExclusive ? a ^ b : a - b; }
};

template <class Work>
auto with_sharing(const Tensor& words, const Tensor& keys, int64_t width, bool exclusive, const Work& work) {
  const int64_t word_bytes = check_ring(words, "words");
  STD_TORCH_CHECK(words.dim() == 2 && keys.dim() == 2 && words.size(0) == keys.size(0),
                  "words must have a row for each key");
  STD_TORCH_CHECK(width > 0 && width <= 8 * word_bytes, "the width must fit a word");
  STD_TORCH_CHECK(!exclusive || word_bytes == 4, "words under XOR must be int32");
  if (exclusive) return work(Sharing<uint32_t, true>{});
  return word_bytes == 8 ? work(Sharing<uint64_t, false>{}) : work(Sharing<uint32_t, false>{});
}

std::tuple<Tensor, Tensor> offer_words(const Tensor& keys, const Tensor& offset, const Tensor& round_keys,
                                       int64_t nonce, const Tensor& words, int64_t width, bool exclusive) {
  return with_sharing(words, keys, width, exclusive, [&](auto sharing) {
    using Word = typename decltype(sharing)::Word;
    const int64_t columns = words.size(1), pad_bytes = columns * int64_t{sizeof(Word)};
    const Hashing hashing(keys, round_keys, nonce, pad_bytes);
    const Block added = load<Block>(read_offset(offset));
    Tensor shares = allocate({words.size(0), columns}, words.scalar_type());
    Tensor message = allocate({4 * divide_up(words.numel() * width, 32)}, ScalarType::Byte);
    const auto* all_words = static_cast<const Word*>(words.data_ptr());
    auto* all_shares = static_cast<Word*>(shares.data_ptr());
    auto* packed = static_cast<uint32_t*>(message.data_ptr());
    hashing.for_each_tile([&](int64_t first, int64_t count) {
      const int64_t begin = first * columns, size = count * columns;
      const Word* given = all_words + begin;
      Word *kept = all_shares + begin, *other = static_cast<Word*>(thread_scratch(count * pad_bytes));
      hashing.fill(first, count, Block{}, kept);
      hashing.fill(first, count, added, other);
      for (int64_t i = 0; i < size; ++i) {
        other[i] = sharing.plus(sharing.minus(kept[i], other[i]), given[i]);
        kept[i] = sharing.minus(0, kept[i]);
      }
      const PackJob<Word> pack{other, packed + begin / kPackedGroup * width, size, static_cast<int>(width)};
      for (int64_t group = 0; group * kPackedGroup < size; ++group) pack(group);
    });
    return std::tuple{shares, message};
  });
}

void take_words(const Tensor& keys, const Tensor& choices, const Tensor& round_keys, int64_t nonce,
                const Tensor& message, const Tensor& shares, int64_t width, bool exclusive) {
  with_sharing(shares, keys, width, exclusive, [&](auto sharing) {
    using Word = typename decltype(sharing)::Word;
    const int64_t columns = shares.size(1), pad_bytes = columns * int64_t{sizeof(Word)};
    const int64_t length = divide_up(shares.numel() * width, 32);
    const Hashing hashing(keys, round_keys, nonce, pad_bytes);
    check_dense(choices, ScalarType::Int, "choices");
    check_dense(message, ScalarType::Byte, "message");
    STD_TORCH_CHECK(choices.numel() == keys.size(0), "there must be a choice for each key");
    STD_TORCH_CHECK(message.numel() == 4 * length && reinterpret_cast<uintptr_t>(message.data_ptr()) % 4 == 0,
                    "the message must be aligned, and as long as the words");
    const auto* packed = static_cast<const uint32_t*>(message.data_ptr());
    const auto* bits = static_cast<const uint32_t*>(choices.data_ptr());
    auto* sums = static_cast<Word*>(shares.data_ptr());
    hashing.for_each_tile([=, &hashing](int64_t first, int64_t count) {
      const Packed<Word> offered{packed, length - 1, static_cast<int>(width)};
      auto* pads = static_cast<Word*>(thread_scratch(count * pad_bytes));
      hashing.fill(first, count, Block{}, pads);
      for (int64_t row = first, at = first * columns; row < first + count; ++row) {
        const Word chosen = Word{0} - (bits[row] & 1);
        for (const int64_t end = at + columns; at < end; ++at)
          sums[at] = sharing.plus(sums[at], sharing.plus(*pads++, offered[at] & chosen));
      }
    });
  });
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(secinfer, m) {
  m.def("hash_keys(Tensor keys, Tensor? offset, Tensor round_keys, int nonce, int pad_bytes) -> Tensor");
  m.def(
      "offer_words(Tensor keys, Tensor offset, Tensor round_keys, int nonce, Tensor words, int width, "
      "bool exclusive) -> (Tensor, Tensor)");
  m.def(
      "take_words(Tensor keys, Tensor choices, Tensor round_keys, int nonce, Tensor message, "
      "Tensor(a!) shares, int width, bool exclusive) -> ()");
}

STABLE_TORCH_LIBRARY_IMPL(secinfer, CPU, m) {
  m.impl("hash_keys", TORCH_BOX(&hash_keys));
  m.impl("offer_words", TORCH_BOX(&offer_words));
  m.impl("take_words", TORCH_BOX(&take_words));
}

}  // namespace secinfer
