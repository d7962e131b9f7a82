#pragma once

#include <poll.h>

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "common/fd.h"

namespace roundel::collectives::tcp {

/// Watches sockets for a thread that sleeps on something else: no system call waits for both a socket and a
/// futex. Has a thread of its own.
class SocketWatcher {
 public:
  SocketWatcher(std::vector<pollfd> sockets, std::function<void()> on_readable);
  SocketWatcher(const SocketWatcher&) = delete;
  SocketWatcher& operator=(const SocketWatcher&) = delete;
  ~SocketWatcher();

  /// Asks for one call of `on_readable`, when a socket next has bytes. It may come early.
  void arm();

 private:
  void watch();

  std::vector<pollfd> watched_;
  std::function<void()> on_readable_;
  Fd stop_event_;
  std::mutex mutex_;
  std::condition_variable changed_;
  bool armed_ = false;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace roundel::collectives::tcp
