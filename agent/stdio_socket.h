#pragma once

#include <optional>
#include <string>

#include "common/fd.h"
#include "control/event_loop.h"

namespace roundel::agent {

/// Presents an input and an output descriptor as one socket, which is all that gRPC can serve: on the pipes
/// that sshd gives a command, it silently sends nothing. Use it on the loop's thread.
class StdioSocket {
 public:
  StdioSocket(EventLoop& loop, Fd input, Fd output);

  /// May be called once. The socket works for as long as this object lives.
  [[nodiscard]] Fd take() { return std::move(socket_); }

 private:
  /// Copies in one direction, and calls `on_end` when either side has closed.
  class Copy {
   public:
    Copy(EventLoop& loop, Fd from, Fd to, Callback on_end);

   private:
    void read();
    void write();

    Fd from_;
    Fd to_;
    Watch from_watch_;
    Watch to_watch_;
    Callback on_end_;
    std::string pending_;
  };

  Fd socket_;
  Fd inner_;  ///< The other end of `socket_`, when there is copying to do.
  std::optional<Copy> inward_;
  std::optional<Copy> outward_;
};

}  // namespace roundel::agent
