#include "control/acceptor.h"

#include <sys/socket.h>

#include "common/failure.h"

namespace roundel {

Acceptor::Acceptor(EventLoop& loop, Fd bound, std::function<void(Fd)> on_connection)
    : socket_(std::move(bound)),
      watch_(loop, socket_.get()),
      retry_(loop),
      on_connection_(std::move(on_connection)) {
  if (::listen(socket_.get(), SOMAXCONN) != 0) throw_errno("listen for connections");
  resume();
}

void Acceptor::resume() {
  watch_.while_readable([this] { accept(); });
}

void Acceptor::accept() {
  Fd connection(::accept4(socket_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
  if (connection) return on_connection_(std::move(connection));
  if (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM) {
    // The connection stays in the queue, so trying again at once would spin.
    watch_.pause();
    retry_.start(Duration(100), [this] { resume(); });
  }
}

}  // namespace roundel
