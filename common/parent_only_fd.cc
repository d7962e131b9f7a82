#include "common/parent_only_fd.h"

#include <pthread.h>

#include <atomic>
#include <mutex>
#include <unordered_set>

namespace roundel {
namespace {

struct Registry {
  std::mutex mutex;
  std::unordered_set<Fd*> descriptors;
  std::atomic<uint64_t> depth = 0;
};

Registry& registry();

void after_fork_in_child() {
  for (Fd* fd : registry().descriptors) fd->reset();
  ++registry().depth;
  registry().mutex.unlock();
}

// Never destroyed: other threads may still use it while the process exits.
Registry& registry() {
  static Registry* const instance = [] {
    ::pthread_atfork([] { registry().mutex.lock(); }, [] { registry().mutex.unlock(); }, after_fork_in_child);
    return new Registry;
  }();
  return *instance;
}

}  // namespace

uint64_t fork_depth() noexcept { return registry().depth.load(std::memory_order_relaxed); }

ParentOnlyFd::ParentOnlyFd(Fd fd) : fd_(std::move(fd)) {
  const std::lock_guard lock(registry().mutex);
  registry().descriptors.insert(&fd_);
}

ParentOnlyFd::~ParentOnlyFd() {
  const std::lock_guard lock(registry().mutex);
  registry().descriptors.erase(&fd_);
  fd_.reset();
}

}  // namespace roundel
