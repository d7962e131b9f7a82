#include "core_probe.h"

#include <sched.h>

#include <chrono>

#include "shared_memory.h"

namespace timing {
namespace {

// With more, the two would seldom have a core each at the same time.
constexpr int kMostRanks = 4;
constexpr int kBounces = 32;
constexpr int kSpinsBeforeYield = 20000;

}  // namespace

CoreProbe::CoreProbe(Backend& backend) : side_(backend.rank() == 0 ? 0 : 1) {
  if (backend.size() < 2 || backend.size() > kMostRanks) return;
  hops_ = std::static_pointer_cast<std::atomic<uint64_t>>(share_memory(backend, sizeof(*hops_)));
  if (backend.rank() != 0 && backend.rank() != backend.size() - 1) hops_.reset();
}

void CoreProbe::bounce() {
  const uint64_t my_turn = 2 * bounces_++ + side_;
  for (int spins = 0; hops_->load(std::memory_order_acquire) != my_turn;) {
    if (spins < kSpinsBeforeYield) {
      ++spins;
    } else {
      sched_yield();  // The other rank may need this very core.
    }
  }
  hops_->store(my_turn + 1, std::memory_order_release);
}

double CoreProbe::round_trip() {
  if (hops_ == nullptr) return 0;
  // After two, both ranks are here.
  bounce();
  bounce();
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < kBounces; ++i) bounce();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / kBounces;
}

}  // namespace timing
