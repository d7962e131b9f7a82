#pragma once

#include <functional>
#include <memory>
#include <string>
#include <thread>

#include "control/event_loop.h"

namespace roundel::launcher {

/// Writes to standard output and error, in order, on a thread of its own, so that a slow reader never holds
/// up the loop. Use it on the loop's thread, where the callbacks run too.
class Console {
 public:
  /// `on_error` gets the descriptor and errno value of a stream's first failed write. The rest of that stream
  /// is dropped.
  Console(EventLoop& loop, std::function<void(int fd, int error)> on_error);

  /// Does not wait for a write that is stuck.
  ~Console();

  /// `done` is called once these bytes and all earlier ones are out.
  void write(int fd, std::string bytes, Callback done = nullptr);

 private:
  struct Queue;
  std::shared_ptr<Queue> queue_;
  std::thread writer_;
};

}  // namespace roundel::launcher
