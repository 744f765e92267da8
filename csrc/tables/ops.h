// Tabula's ops for any device. A `Runner` has `allocate`, `read`, and `run(job, items, cycles an item)`.
#pragma once

#include <tuple>

#include "ops/arguments.h"
#include "tables/items.h"

namespace secinfer {

template <class Runner>
class TableOps {
 public:
  using Two = std::tuple<Tensor, Tensor>;

  static Tensor pack_bits(const Tensor& words, int64_t bits) {
    return in_ring(words, [&](const auto& on, auto word) {
      const int64_t count = words.numel();
      const int width = within(bits, 1, 8 * sizeof word);
      Tensor packed = on.runner.allocate({4 * divide_up(count * width, 32)}, ScalarType::Byte);
      on.runner.run(PackJob<decltype(word)>{on.each(words), write<uint32_t>(packed), count, width},
                    divide_up(count, kPackedGroup), 4 * kPackedGroup);
      return packed;
    });
  }

  static Tensor add_packed(const Tensor& words, const Tensor& packed, int64_t bits) {
    return in_ring(words, [&](const auto& on, auto word) {
      using Word = decltype(word);
      const int width = within(bits, 1, 8 * sizeof word);
      const int64_t length = divide_up(words.numel() * width, 32);
      Tensor sums = on.alike();
      const Packed<Word> message{on.message(packed, length), length - 1, width};
      on.runner.run(AddPackedJob<Word>{on.each(words), message, write<Word>(sums)}, words.numel(), 4);
      return sums;
    });
  }

  static Tensor truncate(const Tensor& shares, const Tensor& masks, int64_t shift) {
    return in_ring(shares, [&](const auto& on, auto word) {
      using Word = decltype(word);
      Tensor truncated = on.alike();
      on.runner.run(TruncateJob<Word>{on.each(shares), on.each(masks), write<Word>(truncated),
                                      within(shift, 0, 8 * sizeof word - 1)},
                    shares.numel(), 1);
      return truncated;
    });
  }

  static Tensor read_table(const Tensor& opened, const Tensor& tables, int64_t bits) {
    STD_TORCH_CHECK(tables.dim() == 3, "tables must be [elements, functions, entries]");
    return in_ring(opened, [&](const auto& on, auto word) {
      using Word = decltype(word);
      const int64_t count = opened.numel(), functions = tables.size(1);
      const int width = within(bits, 0, kLongestTable);
      Tensor entries = on.runner.allocate({count, functions}, opened.scalar_type());
      on.runner.run(ReadTableJob<Word>{on.each(opened), on.words(tables, count * functions << width),
                                       write<Word>(entries), functions, width},
                    count, 20 * functions);
      return entries;
    });
  }

  static Tensor double_table(const Tensor& tables, const Tensor& crossed, const Tensor& top_bits,
                             int64_t bits) {
    return in_ring(top_bits, [&](const auto& on, auto /*word*/) {
      const int width = within(bits, 0, kLongestTable - 1);
      const int64_t count = top_bits.numel(), words = words_of_table(width);
      Tensor doubled = on.runner.allocate({count, words_of_table(width + 1)}, ScalarType::Int);
      on.runner.run(DoubleTableJob{on.bits(tables, count * words), on.bits(crossed, count * words),
                                   on.bits(top_bits, count), write<uint32_t>(doubled), width},
                    count * words, 4);
      return doubled;
    });
  }

  static Two compare_digits(const Tensor& opened, const Tensor& tables, int64_t low, int64_t bits, bool one) {
    STD_TORCH_CHECK(tables.dim() == 3, "tables must be [elements, digits, words]");
    return in_ring(opened, [&](const auto& on, auto word) {
      const int64_t count = opened.numel();
      const int first = within(low, 0, 8 * sizeof word - 1), width = within(bits, 0, 8 * sizeof word - first);
      const int digits = within(tables.size(1), 1, 64);
      const int digit_bits = within(divide_up(width, digits), 0, kLongestTable);
      Tensor below = on.runner.allocate({count, digits}, ScalarType::Int);
      Tensor equal = on.runner.allocate({count, digits > 1 ? digits : 0}, ScalarType::Int);
      on.runner.run(
          CompareJob<decltype(word)>{on.each(opened),
                                     on.bits(tables, count * digits * words_of_table(digit_bits)),
                                     write<uint32_t>(below), digits > 1 ? write<uint32_t>(equal) : nullptr,
                                     first, width, digits, digit_bits, one},
          count, 10 * digits);
      return Two{below, equal};
    });
  }

  static Two sum_table(const Tensor& opened, const Tensor& tables, const Tensor& mirrored, int64_t bits,
                       bool one) {
    STD_TORCH_CHECK(mirrored.dim() == 2 && mirrored.size(0) > 0,
                    "mirrored must have a row for each function");
    return in_ring(opened, [&](const auto& on, auto word) {
      using Word = decltype(word);
      const int64_t count = opened.numel(), functions = mirrored.size(0);
      const int width = within(bits, 5, kLongestTable);
      Tensor sums = on.runner.allocate({count, functions}, opened.scalar_type());
      Tensor negated = on.runner.allocate({count}, ScalarType::Int);
      on.runner.run(SumTableJob<Word>{on.each(opened), on.bits(tables, count * words_of_table(width)),
                                      on.words(mirrored, 2 * functions << width), write<Word>(sums),
                                      write<uint32_t>(negated), functions, width, one},
                    count, functions << width);
      return Two{sums, negated};
    });
  }

  static Two extend_window(const Tensor& opened, const Tensor& truncated, const Tensor& flipped,
                           const std::vector<Tensor>& parts, int64_t reading, int64_t kept, int64_t reach,
                           int64_t checked_bits, bool one) {
    STD_TORCH_CHECK(parts.size() == 5, "a window's mask has five parts");
    return in_ring(opened, [&](const auto& on, auto word) {
      using Word = decltype(word);
      Tensor results = on.alike(), residues = on.alike();
      on.runner.run(
          ExtendJob<Word>{on.each(opened), on.each(truncated), on.bits(flipped, opened.numel()),
                          on.each(parts[0]), on.each(parts[1]), on.each(parts[2]), on.each(parts[3]),
                          on.each(parts[4]), write<Word>(results), write<Word>(residues),
                          static_cast<Reading>(within(reading, 0, 2)), within(kept, 1, 8 * sizeof word),
                          within(checked_bits, 0, 8 * sizeof word), static_cast<Word>(reach), one},
          opened.numel(), 12);
      return Two{results, residues};
    });
  }

 private:
  static constexpr int kLongestTable = 30;

  // Reads tensors that must match the first in device, ring and length.
  template <class Word>
  struct Arguments {
    const Tensor& first;
    const Runner runner;

    template <class Element>
    const Element* read(const Tensor& tensor, ScalarType type, int64_t length) const {
      check_dense(tensor, type, "each tensor");
      STD_TORCH_CHECK(tensor.numel() == length, "a tensor has ", tensor.numel(), " elements, not ", length);
      return runner.template read<Element>(tensor);
    }
    const Word* words(const Tensor& tensor, int64_t length) const {
      return read<Word>(tensor, first.scalar_type(), length);
    }
    const Word* each(const Tensor& tensor) const { return words(tensor, first.numel()); }
    const uint32_t* bits(const Tensor& tensor, int64_t length) const {
      return read<uint32_t>(tensor, ScalarType::Int, length);
    }
    const uint32_t* message(const Tensor& tensor, int64_t length) const {
      STD_TORCH_CHECK(reinterpret_cast<uintptr_t>(tensor.data_ptr()) % 4 == 0, "a message must be aligned");
      return read<uint32_t>(tensor, ScalarType::Byte, 4 * length);
    }
    Tensor alike() const {
      return runner.allocate({first.sizes().begin(), first.sizes().end()}, first.scalar_type());
    }
  };

  template <class Work>
  static auto in_ring(const Tensor& first, const Work& work) {
    return check_ring(first, "each tensor") == 8
               ? work(Arguments<uint64_t>{first, Runner(first)}, uint64_t{})
               : work(Arguments<uint32_t>{first, Runner(first)}, uint32_t{});
  }

  template <class Element>
  static Element* write(const Tensor& tensor) {
    return static_cast<Element*>(tensor.data_ptr());
  }

  static int within(int64_t value, int least, size_t most) {
    STD_TORCH_CHECK(least <= value && static_cast<size_t>(value) <= most, value, " is not from ", least,
                    " to ", most);
    return static_cast<int>(value);
  }
};

}  // namespace secinfer

#define SECINFER_TABLE_OPS(library, Ops)                             \
  (library).impl("pack_bits", TORCH_BOX(&Ops::pack_bits));           \
  (library).impl("add_packed", TORCH_BOX(&Ops::add_packed));         \
  (library).impl("truncate", TORCH_BOX(&Ops::truncate));             \
  (library).impl("read_table", TORCH_BOX(&Ops::read_table));         \
  (library).impl("compare_digits", TORCH_BOX(&Ops::compare_digits)); \
  (library).impl("sum_table", TORCH_BOX(&Ops::sum_table));           \
  (library).impl("extend_window", TORCH_BOX(&Ops::extend_window))
