#include "machine.h"

#include <ucontext.h>

#include <cstdlib>
#include <memory>
#include <mutex>
#include <string>

namespace secinfer::emulator {
namespace {

constexpr size_t kStackBytes = 64 << 10;
constexpr int kRunnable = 0, kEnded = -1;

struct Fiber {
  ucontext_t context;
  std::unique_ptr<char[]> stack{new char[kStackBytes]};
};

struct Launch {
  const std::vector<Region>& readable;
  const std::function<void()>& kernel;
  Block block;
  std::vector<Fiber> fibers{kBlockThreads};
  std::vector<int> waits_for;  // the size of each thread's meeting, or kRunnable or kEnded
  ucontext_t scheduler;
  int current;
  const char* fault;
};

Launch* launch;

void run_thread() {
  launch->kernel();
  require(thread().products.empty(), "a thread ended with a product running");
  launch->waits_for[launch->current] = kEnded;
}

void run_block() {
  std::memset(block().shared, kJunk, block().shared_bytes);
  block().threads.assign(kBlockThreads, {});
  std::vector<int>& waits_for = launch->waits_for;
  waits_for.assign(kBlockThreads, kRunnable);
  for (int index = 0; index < kBlockThreads; ++index) {
    block().threads[index].index = index;
    Fiber& fiber = launch->fibers[index];
    getcontext(&fiber.context);
    fiber.context.uc_stack.ss_sp = fiber.stack.get();
    fiber.context.uc_stack.ss_size = kStackBytes;
    fiber.context.uc_link = &launch->scheduler;
    makecontext(&fiber.context, run_thread, 0);
  }
  while (true) {
    launch->current = std::find(waits_for.begin(), waits_for.end(), kRunnable) - waits_for.begin();
    if (launch->current == kBlockThreads) break;
    swapcontext(&launch->scheduler, &launch->fibers[launch->current].context);
  }
  require(std::count(waits_for.begin(), waits_for.end(), kEnded) == kBlockThreads, "a barrier never opened");
}

}  // namespace

Block& block() {
  return launch->block;
}

Thread& thread() {
  return block().threads[launch->current];
}

void meet(int size, const std::function<void()>& together) {
  launch->waits_for[launch->current] = size;
  const auto first = launch->waits_for.begin() + launch->current / size * size;
  if (std::count(first, first + size, size) == size) {
    together();
    std::fill(first, first + size, kRunnable);
  }
  swapcontext(&launch->fibers[launch->current].context, &launch->scheduler);
}

void start_copy(const Copy& copy) {
  const auto holds_source = [&](const Region& region) { return region.holds(copy.from, copy.bytes); };
  const bool inside =
      Region{block().shared, static_cast<size_t>(block().shared_bytes)}.holds(copy.to, copy.bytes) &&
      (!copy.from || std::any_of(launch->readable.begin(), launch->readable.end(), holds_source));
  require(inside, "a copy is out of bounds");
  if (!inside) return;
  std::memset(copy.to, kJunk, copy.bytes);
  thread().open_copies.push_back(copy);
}

void require(bool condition, const char* otherwise) {
  if (!condition && !launch->fault) launch->fault = otherwise;
}

void run(const Grid& grid, const std::vector<Region>& readable, const std::function<void()>& kernel) {
  static std::mutex one_at_a_time;
  alignas(128) static uint8_t shared[kMostSharedBytes];
  const std::lock_guard lock(one_at_a_time);
  STD_TORCH_CHECK(grid.shared_bytes <= kMostSharedBytes, "too much shared memory");
  const char* target = std::getenv("SECINFER_EMULATE");
  Launch running{readable,
                 kernel,
                 {0, grid.blocks, target && target == std::string("sm_90a"), shared, grid.shared_bytes}};
  launch = &running;
  for (; block().index < grid.blocks; ++block().index) run_block();
  launch = nullptr;
  STD_TORCH_CHECK(!running.fault, running.fault);
}

}  // namespace secinfer::emulator
