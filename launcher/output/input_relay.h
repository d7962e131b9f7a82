#pragma once

#include <functional>
#include <memory>
#include <string>

#include "control/event_loop.h"

namespace roundel::launcher {

/// Reads standard input on a thread of its own, a few chunks ahead of the worker that takes them. The
/// descriptor is shared with the user's shell, so it must stay blocking. Use it on the loop's thread, where
/// the callback runs too.
class InputRelay {
 public:
  /// An empty chunk is the end of the input.
  InputRelay(EventLoop& loop, std::function<void(const std::string& chunk)> on_chunk);
  InputRelay(const InputRelay&) = delete;
  InputRelay& operator=(const InputRelay&) = delete;

  /// Does not wait for a read.
  ~InputRelay();

  /// The worker has taken one chunk.
  void acknowledge();

 private:
  struct Reader;
  std::shared_ptr<Reader> reader_;
};

}  // namespace roundel::launcher
