#include "collectives/tcp/socket_watcher.h"

#include <sys/eventfd.h>

#include "common/failure.h"
#include "common/quiet_thread.h"

namespace roundel::collectives::tcp {

SocketWatcher::SocketWatcher(std::vector<pollfd> sockets, std::function<void()> on_readable)
    : watched_(std::move(sockets)),
      on_readable_(std::move(on_readable)),
      stop_event_(::eventfd(0, EFD_CLOEXEC)) {
  if (!stop_event_) throw_errno("create an event descriptor");
  watched_.push_back({stop_event_.get(), POLLIN, 0});
  thread_ = start_quiet_thread("roundel-sockets", [this] { watch(); });
}

SocketWatcher::~SocketWatcher() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_one();
  ::eventfd_write(stop_event_.get(), 1);
  thread_.join();
}

void SocketWatcher::arm() {
  {
    const std::lock_guard lock(mutex_);
    armed_ = true;
  }
  changed_.notify_one();
}

void SocketWatcher::watch() {
  std::unique_lock lock(mutex_);
  for (;;) {
    changed_.wait(lock, [this] { return armed_ || stopping_; });
    if (stopping_) return;
    lock.unlock();
    ::poll(watched_.data(), watched_.size(), -1);
    lock.lock();
    armed_ = false;
    on_readable_();
  }
}

}  // namespace roundel::collectives::tcp
