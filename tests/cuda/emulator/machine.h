// A GPU on the CPU, for the kernels in cuda/. One block runs at a time, and each of its threads is a fiber.
//
// It is as unkind as the hardware may be: a thread runs as far ahead of the others as barriers allow, a copy
// spoils its target at once and lands only when awaited, and a product reads its operands only when awaited.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <vector>

#include "grid.h"

namespace secinfer::emulator {

constexpr uint8_t kJunk = 0xa5;  // in all memory that nothing has written

struct Copy {
  void* to;
  const void* from;  // null for zeros
  size_t bytes;
};

// One thread's operands of a matrix instruction.
struct Product {
  // Runs the instruction, given this product of each thread that takes part.
  void (*execute)(const std::vector<const Product*>& threads);
  uint32_t* c;
  const uint32_t* a;
  uint32_t b[2];
  const int8_t* plane;
};

struct Thread {
  int index;
  std::vector<Copy> open_copies;
  std::deque<std::vector<Copy>> copy_groups;
  std::vector<Product> products;
};

struct Block {
  int index, count;
  bool hopper;
  uint8_t* shared;
  int shared_bytes;
  std::vector<Thread> threads;
};

struct Region {
  const void* begin;
  size_t bytes;

  bool holds(const void* at, size_t size) const {
    const uintptr_t offset = reinterpret_cast<uintptr_t>(at) - reinterpret_cast<uintptr_t>(begin);
    return offset <= bytes && size <= bytes - offset;
  }
};

Block& block();
Thread& thread();

// Waits for this thread's aligned run of `size` threads. The last to come calls `together` first.
void meet(int size, const std::function<void()>& together = [] {});

void start_copy(const Copy& copy);

// Fails the launch, once it has ended.
void require(bool condition, const char* otherwise);

// Copies may read only the given regions. SECINFER_EMULATE=sm_90a picks Hopper's instructions.
void run(const Grid& grid, const std::vector<Region>& readable, const std::function<void()>& kernel);

}  // namespace secinfer::emulator
