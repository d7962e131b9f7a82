#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>

namespace roundel::collectives {

/// Lets one thread sleep until another, in any process, wakes it. Lives in zero-filled shared memory.
///
/// The sleeper calls arm(), checks its condition once more, then calls sleep() or disarm(). A waker changes
/// the condition and then calls wake(). With sequentially consistent accesses to the condition, no wake-up is
/// lost.
class Futex {
 public:
  /// `tag` is not 0.
  void arm(uint32_t tag) { word_.store(tag); }
  void disarm() { word_.store(0); }
  /// May return early.
  void sleep(uint32_t tag);
  void sleep(uint32_t tag, std::chrono::seconds longest);

  void wake() {
    if (word_.load() != 0 && word_.exchange(0) != 0) wake_sleeper();
  }

 private:
  void wake_sleeper();

  std::atomic<uint32_t> word_;
};

}  // namespace roundel::collectives
