#pragma once

#include <deque>
#include <optional>
#include <string>

#include "common/fd.h"
#include "control/event_loop.h"

namespace roundel::agent {

/// Feeds one worker's standard input, as fast as the worker reads it. Use it on the loop's thread.
class InputPipe {
 public:
  /// `on_taken` is called for each chunk that is in the pipe whole. Once the worker has closed its end, no
  /// more are.
  InputPipe(EventLoop& loop, Fd write_end, Callback on_taken);

  /// An empty chunk is the end of the input.
  void feed(std::string chunk);

 private:
  void write();
  void close();

  Fd pipe_;
  std::optional<Watch> watch_;
  Callback on_taken_;
  std::deque<std::string> chunks_;
};

}  // namespace roundel::agent
