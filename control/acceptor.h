#pragma once

#include <sys/socket.h>

#include <functional>
#include <optional>
#include <string>

#include "common/fd.h"
#include "control/event_loop.h"

namespace roundel {

/// A non-blocking socket, on which `call` (bind or connect) has been made with `name` in the abstract
/// namespace. Gives none, with errno set, if that fails.
[[nodiscard]] Fd open_abstract_socket(const std::string& name, int (*call)(int, const sockaddr*, socklen_t));

/// The user at the other end. An abstract socket has no file permissions, so each end must check this.
[[nodiscard]] std::optional<uid_t> user_at(int socket);
/// The process that has connected; 0 if that is unknown.
[[nodiscard]] pid_t process_at(int socket);

/// Listens on a bound socket and passes on each connection, non-blocking. Use it on the loop's thread.
class Acceptor {
 public:
  /// `make_room` is that of PendingClients. While it returns false, connections wait in the kernel's queue.
  Acceptor(EventLoop& loop, Fd bound, std::function<bool()> make_room, std::function<void(Fd)> on_connection);

  [[nodiscard]] int socket() const { return socket_.get(); }

 private:
  void resume();
  void accept();
  void rest(Duration time);

  Fd socket_;
  Watch watch_;
  Timer retry_;
  std::function<bool()> make_room_;
  std::function<void(Fd)> on_connection_;
};

}  // namespace roundel
