#pragma once

#include <functional>

#include "common/fd.h"
#include "control/event_loop.h"

namespace roundel {

/// Listens on a bound socket and passes on each connection, non-blocking. Use it on the loop's thread.
class Acceptor {
 public:
  Acceptor(EventLoop& loop, Fd bound, std::function<void(Fd)> on_connection);

  [[nodiscard]] int socket() const { return socket_.get(); }

 private:
  void resume();
  void accept();

  Fd socket_;
  Watch watch_;
  Timer retry_;
  std::function<void(Fd)> on_connection_;
};

}  // namespace roundel
