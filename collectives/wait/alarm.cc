#include "collectives/wait/alarm.h"

#include <sys/eventfd.h>

#include "common/failure.h"

namespace roundel::collectives {

Alarm::Subscription::Subscription(Alarm& alarm, Futex& futex) : alarm_(alarm), futex_(futex) {
  const std::lock_guard lock(alarm_.mutex_);
  alarm_.futexes_.push_back(&futex_);
}

Alarm::Subscription::~Subscription() {
  const std::lock_guard lock(alarm_.mutex_);
  std::erase(alarm_.futexes_, &futex_);
}

Alarm::Alarm(int ranks) : departed_(ranks), event_(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  if (!event_) throw_errno("create an event descriptor");
}

void Alarm::raise() {
  raised_.store(true);
  ::eventfd_write(event_.get(), 1);
  wake_all();
}

void Alarm::mark_departed(int rank) {
  if (rank < 0 || static_cast<size_t>(rank) >= departed_.size()) return;
  departed_[rank].store(true);
  wake_all();
}

void Alarm::wake_all() {
  const std::lock_guard lock(mutex_);
  for (Futex* futex : futexes_) futex->wake();
}

}  // namespace roundel::collectives
