#include "collectives/tcp/link.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "common/failure.h"

namespace roundel::collectives::tcp {
namespace {

// What a departed rank sent may still be on its way. Its connection normally ends right behind that.
constexpr int kSecondsForLastBytes = 10;

void set_option(int socket, int level, int option, int value) {
  ::setsockopt(socket, level, option, &value, sizeof value);
}

}  // namespace

Link::Link(Fd socket, int peer, std::chrono::milliseconds timeout)
    : socket_(std::move(socket)), peer_(peer), timeout_(timeout) {
  set_option(fd(), IPPROTO_TCP, TCP_NODELAY, 1);
  // The peer's kernel answers probes however slow its process is, so these find only a cut path. They also
  // keep an idle connection in a firewall's tables.
  constexpr int64_t kMostProbes = 10;
  const int64_t seconds = std::clamp<int64_t>(timeout.count() / 1000, 2, 3600);
  const int64_t interval = (seconds + kMostProbes) / (kMostProbes + 1);
  set_option(fd(), SOL_SOCKET, SO_KEEPALIVE, 1);
  set_option(fd(), IPPROTO_TCP, TCP_KEEPIDLE, interval);
  set_option(fd(), IPPROTO_TCP, TCP_KEEPINTVL, interval);
  set_option(fd(), IPPROTO_TCP, TCP_KEEPCNT, (seconds - 1) / interval);
}

// No probes go out while data awaits its acknowledgement. TCP_USER_TIMEOUT would cover that, but also fails a
// peer that is only slow to read.
void Link::check_path() const {
  tcp_info info{};
  socklen_t size = sizeof info;
  if (::getsockopt(fd(), IPPROTO_TCP, TCP_INFO, &info, &size) != 0) return;
  const bool is_unanswered = info.tcpi_retransmits > 0 || info.tcpi_probes > 1;
  if (is_unanswered && info.tcpi_last_ack_recv > timeout_.count()) {
    throw Interrupted(peer_, concat("nothing has been acknowledged for ", timeout_.count() / 1000, " s"));
  }
}

size_t Link::send(const std::byte* data, size_t bytes) {
  iovec whole{const_cast<std::byte*>(data), bytes};
  return bytes == 0 ? 0 : send({&whole, 1});
}

size_t Link::send(std::span<iovec> pieces) {
  if (pieces.empty()) return 0;
  msghdr message{};
  message.msg_iov = pieces.data();
  message.msg_iovlen = pieces.size();
  const ssize_t sent = ::sendmsg(fd(), &message, MSG_DONTWAIT | MSG_NOSIGNAL);
  if (sent >= 0) return static_cast<size_t>(sent);
  if (errno == EAGAIN || errno == EINTR) return 0;
  throw Interrupted(peer_, errno_text(errno));
}

size_t Link::receive(std::byte* data, size_t bytes) {
  if (bytes == 0) return 0;
  if (!has_read_ahead()) {
    if (bytes >= ahead_.size()) return read_socket(data, bytes);
    ahead_end_ = read_socket(ahead_.data(), ahead_.size());
    ahead_begin_ = 0;
  }
  const size_t taken = std::min(bytes, ahead_end_ - ahead_begin_);
  std::memcpy(data, ahead_.data() + ahead_begin_, taken);
  ahead_begin_ += taken;
  return taken;
}

size_t Link::read_socket(std::byte* data, size_t bytes) {
  const ssize_t got = ::recv(fd(), data, bytes, MSG_DONTWAIT);
  if (got > 0) return static_cast<size_t>(got);
  if (got == 0) throw Interrupted(peer_, "the other side closed it");
  if (errno == EAGAIN || errno == EINTR) return 0;
  throw Interrupted(peer_, errno_text(errno));
}

void Link::close() { ::shutdown(fd(), SHUT_WR); }

void LinkWaiter::after_pass(bool moved, std::span<const Interest> interests) {
  if (moved) {
    backoff_.reset();
    silent_seconds_ = 0;
  } else if (!backoff_.pause()) {
    sleep(interests);
  }
  alarm_.throw_if_raised();
}

void LinkWaiter::sleep(std::span<const Interest> interests) {
  std::vector<pollfd> watched{{alarm_.fd(), POLLIN, 0}};
  std::vector<int> peers{Interrupted::kNoPeer};
  int departed = Interrupted::kNoPeer;
  for (const auto& [link, sending, receiving] : interests) {
    if (!sending && !receiving) continue;
    watched.push_back(
        {link->fd(), static_cast<short>((sending ? POLLOUT | POLLRDHUP : 0) | (receiving ? POLLIN : 0)), 0});
    peers.push_back(link->peer());
    if (alarm_.departed(link->peer())) departed = link->peer();
  }
  if (::poll(watched.data(), watched.size(), 1000) != 0) {
    // A peer that has closed its link reads no more, though its process may live on.
    for (size_t i = 0; i < watched.size(); ++i) {
      if (watched[i].revents == POLLRDHUP) throw Interrupted(peers[i], "the other side closed it");
    }
    return;
  }
  for (const Interest& interest : interests) {
    if (interest.link != nullptr) interest.link->check_path();
  }
  if (departed != Interrupted::kNoPeer && ++silent_seconds_ >= kSecondsForLastBytes)
    throw Interrupted(departed, "it has left");
}

}  // namespace roundel::collectives::tcp
