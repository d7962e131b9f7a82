#include "control/acceptor.h"

#include <sys/un.h>

#include "common/failure.h"

namespace roundel {

Fd open_abstract_socket(const std::string& name, int (*call)(int, const sockaddr*, socklen_t)) {
  sockaddr_un address{.sun_family = AF_UNIX};
  const size_t length = name.copy(address.sun_path + 1, sizeof address.sun_path - 1);
  Fd socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  const auto size = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + length);
  if (socket && call(socket.get(), reinterpret_cast<const sockaddr*>(&address), size) != 0) return {};
  return socket;
}

std::optional<uid_t> user_at(int socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  if (::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) return std::nullopt;
  return peer.uid;
}

pid_t process_at(int socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  return ::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 ? peer.pid : 0;
}

Acceptor::Acceptor(EventLoop& loop, Fd bound, std::function<bool()> make_room,
                   std::function<void(Fd)> on_connection)
    : socket_(std::move(bound)),
      watch_(loop, socket_.get()),
      retry_(loop),
      make_room_(std::move(make_room)),
      on_connection_(std::move(on_connection)) {
  if (::listen(socket_.get(), SOMAXCONN) != 0) throw_errno("listen for connections");
  resume();
}

void Acceptor::resume() {
  watch_.while_readable([this] { accept(); });
}

void Acceptor::accept() {
  if (!make_room_()) return rest(Duration(20));
  Fd connection(::accept4(socket_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
  if (connection) return on_connection_(std::move(connection));
  if (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM) rest(Duration(100));
}

// The connection stays in the queue, so trying again at once would spin.
void Acceptor::rest(Duration time) {
  watch_.pause();
  retry_.start(time, [this] { resume(); });
}

}  // namespace roundel
