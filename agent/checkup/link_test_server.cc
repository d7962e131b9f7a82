#include "agent/checkup/link_test_server.h"

#include <sys/socket.h>

#include <cerrno>

#include "agent/net/handshake.h"

namespace roundel::agent {
namespace {

constexpr size_t kBufferBytes = size_t{1} << 20;

}  // namespace

LinkTestServer::LinkTestServer(EventLoop& loop, Fd socket) : socket_(std::move(socket)), buffer_(1, '\0') {
  watch_.emplace(loop, socket_.get()).while_readable([this] { hear(); });
}

void LinkTestServer::hear() {
  const ssize_t got = ::recv(socket_.get(), buffer_.data(), buffer_.size(), MSG_DONTWAIT);
  if (got < 0 && (errno == EAGAIN || errno == EINTR)) return;
  if (got > 0) {
    if (buffer_.size() > 1) return;
    if (buffer_[0] == kFlood) return buffer_.resize(kBufferBytes);
    if (send_whole(socket_.get(), buffer_)) return;
  }
  watch_.reset();
  socket_.reset();
}

}  // namespace roundel::agent
