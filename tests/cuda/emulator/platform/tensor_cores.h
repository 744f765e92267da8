// Stands in for cuda/platform/tensor_cores.h. Which thread holds which value comes from CuTe's own traits.
#pragma once

#include <platform/thread.h>

#include "atoms.h"

namespace secinfer {
namespace emulator {

// For each thread in turn, the column-major position of each of its values.
template <class ThreadValueLayout>
const std::vector<int>& positions() {
  static const std::vector<int> table = [] {
    const ThreadValueLayout layout;
    std::vector<int> all;
    for (int thread = 0; thread < cute::size<0>(layout); ++thread) {
      for (int value = 0; value < cute::size<1>(layout); ++value) all.push_back(layout(thread, value));
    }
    return all;
  }();
  return table;
}

template <class Atom>
void execute(const std::vector<const Product*>& threads) {
  using Traits = cute::MMA_Traits<Atom>;
  constexpr typename Traits::Shape_MNK kShape;
  constexpr int kRows = cute::get<0>(kShape), kColumns = cute::get<1>(kShape), kDepth = cute::get<2>(kShape);
  typename Traits::ValTypeA a[kRows * kDepth];
  typename Traits::ValTypeB b[kColumns * kDepth];
  const auto collect = [&](auto* matrix, const std::vector<int>& places, auto registers) {
    const size_t each = places.size() / threads.size();
    const int* place = places.data();
    for (const Product* product : threads) {
      const auto* bytes = reinterpret_cast<const uint8_t*>(product->*registers);
      for (size_t value = 0; value < each; ++value) matrix[*place++] = bytes[value];
    }
  };
  collect(a, positions<typename Traits::ALayout>(), &Product::a);
  if constexpr (std::is_same_v<Atom, WarpAtom>) {
    collect(b, positions<typename Traits::BLayout>(), &Product::b);
  } else {
    for (int at = 0; at < kColumns * kDepth; ++at) b[at] = threads[0]->plane[WeightPlane<kColumns>{}(at)];
  }

  int32_t c[kRows * kColumns] = {};
  for (int n = 0; n < kColumns; ++n) {
    for (int k = 0; k < kDepth; ++k) {
      for (int m = 0; m < kRows; ++m) c[m + kRows * n] += a[m + kRows * k] * b[n + kColumns * k];
    }
  }
  const int* place = positions<typename Traits::CLayout>().data();
  const size_t each = kRows * kColumns / threads.size();
  for (const Product* product : threads) {
    for (size_t value = 0; value < each; ++value) product->c[value] += c[*place++];
  }
}

}  // namespace emulator

template <class Unit>
void start_copy(Unit* to, const Unit* from, bool wanted) {
  emulator::require((reinterpret_cast<uintptr_t>(to) | reinterpret_cast<uintptr_t>(from)) % sizeof(Unit) == 0,
                    "a copy is misaligned");
  emulator::start_copy({to, wanted ? from : nullptr, sizeof(Unit)});
}

inline void close_copy_group() {
  emulator::thread().copy_groups.push_back(std::exchange(emulator::thread().open_copies, {}));
}

template <int kUnfinished>
void await_copies() {
  for (auto& groups = emulator::thread().copy_groups; groups.size() > kUnfinished; groups.pop_front()) {
    for (const emulator::Copy& copy : groups.front()) {
      copy.from ? std::memcpy(copy.to, copy.from, copy.bytes) : std::memset(copy.to, 0, copy.bytes);
    }
  }
}

inline bool has_warpgroups() {
  return emulator::block().hopper;
}

inline void share_copies() {
  sync_block();
}

// These only restrain the compiler and the hardware's queues.
inline void pin(uint32_t&) {}
inline void begin_products() {}
inline void submit_products() {}

inline void await_products() {
  const int size = has_warpgroups() ? 128 : 32;
  emulator::meet(size, [size] {
    emulator::Thread* team = &emulator::block().threads[thread_index() / size * size];
    std::vector<const emulator::Product*> operands(size);
    for (size_t at = 0; at < team->products.size(); ++at) {
      for (int member = 0; member < size; ++member) operands[member] = &team[member].products.at(at);
      operands[0]->execute(operands);
    }
    for (int member = 0; member < size; ++member) team[member].products.clear();
  });
}

inline void multiply_in_warp(uint32_t* c, const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  emulator::thread().products.push_back({emulator::execute<WarpAtom>, c, a, {b0, b1}, nullptr});
}

template <int kColumns>
void multiply_in_warpgroup(uint32_t* c, const uint32_t (&a)[4], const int8_t* b) {
  emulator::thread().products.push_back({emulator::execute<WarpgroupAtom<kColumns>>, c, a, {}, b});
}

}  // namespace secinfer
