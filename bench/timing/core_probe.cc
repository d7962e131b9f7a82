#include "core_probe.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <filesystem>
#include <random>
#include <string>
#include <system_error>

#include "common/fd.h"

namespace timing {
namespace {

constexpr int kBounces = 32;
constexpr int kSpinsBeforeYield = 20000;

void require(bool success) {
  if (!success) throw std::system_error(errno, std::generic_category(), "cannot share a page between ranks");
}

}  // namespace

CoreProbe::CoreProbe(Backend& backend) : rank_(backend.rank()) {
  if (backend.size() != 2) return;
  // A file, since ranks on different hosts of this machine have nothing else in common.
  const auto number = static_cast<uint64_t>(backend.maximum(std::random_device()()));
  const auto path = std::filesystem::temp_directory_path() / ("core-probe-" + std::to_string(number));
  roundel::Fd page;
  if (rank_ == 0) {
    page = roundel::Fd(open(path.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
    require(page.get() >= 0 && ftruncate(page.get(), sizeof(*hops_)) == 0);
  }
  backend.barrier();
  if (rank_ == 1) {
    page = roundel::Fd(open(path.c_str(), O_RDWR | O_CLOEXEC));
    require(page.get() >= 0 && unlink(path.c_str()) == 0);
  }
  void* mapping = mmap(nullptr, sizeof(*hops_), PROT_READ | PROT_WRITE, MAP_SHARED, page.get(), 0);
  require(mapping != MAP_FAILED);
  hops_ = static_cast<std::atomic<uint64_t>*>(mapping);
}

CoreProbe::~CoreProbe() {
  if (hops_ != nullptr) munmap(hops_, sizeof(*hops_));
}

void CoreProbe::bounce() {
  const uint64_t my_turn = 2 * bounces_++ + rank_;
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
