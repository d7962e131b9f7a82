#include "collectives/wait/alarm.h"

#include <sys/eventfd.h>

#include "common/failure.h"

namespace roundel::collectives {

Alarm::Subscription::Subscription(Alarm& alarm, Bell& bell) : alarm_(alarm), bell_(bell) {
  const std::lock_guard lock(alarm_.mutex_);
  alarm_.bells_.push_back(&bell_);
}

Alarm::Subscription::~Subscription() {
  const std::lock_guard lock(alarm_.mutex_);
  std::erase(alarm_.bells_, &bell_);
}

Alarm::Alarm(int ranks) : departed_(ranks), event_(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  if (!event_) throw_errno("create an event descriptor");
}

void Alarm::raise() {
  raised_.store(true);
  ::eventfd_write(event_.get(), 1);
  ring_all();
}

void Alarm::mark_departed(int rank) {
  if (rank < 0 || static_cast<size_t>(rank) >= departed_.size()) return;
  departed_[rank].store(true);
  ring_all();
}

void Alarm::ring_all() {
  const std::lock_guard lock(mutex_);
  for (Bell* bell : bells_) bell->ring();
}

}  // namespace roundel::collectives
