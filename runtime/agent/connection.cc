#include "runtime/agent/connection.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <cstddef>
#include <span>

#include "common/failure.h"

namespace roundel::runtime {
namespace {

constexpr int64_t kMostRanks = 1 << 24;

Fd connect_to(const std::string& name) {
  Fd socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (!socket) throw_errno("create a socket");
  sockaddr_un address{AF_UNIX, {}};
  const size_t copied = name.copy(address.sun_path + 1, sizeof address.sun_path - 1);
  const auto length = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + copied);
  while (::connect(socket.get(), reinterpret_cast<sockaddr*>(&address), length) != 0) {
    if (errno == EINTR) continue;
    const std::string cause = errno_text(errno);
    throw Failure(Failure::Kind::kAborted, "cannot reach this host's agent: ", cause,
                  ". Its job has ended, or this process is in another network namespace. Start the "
                  "program with 'roundel run', or set ROUNDEL_ALONE=1 to run it alone");
  }
  return socket;
}

bool await(int socket, short events, int milliseconds = -1) {
  pollfd watched{socket, events, 0};
  return ::poll(&watched, 1, milliseconds) > 0;
}

/// Returns whether the ring makes sense.
bool read_hosts(const Roundel__Wire__Ring& ring, std::vector<Topology::Host>& hosts) {
  int64_t size = 0;
  for (const Roundel__Wire__RingHost* host : std::span(ring.hosts, ring.n_hosts)) {
    size += host->workers;
    if (host->workers == 0 || size > kMostRanks) return false;
    hosts.push_back({host->name, static_cast<int>(host->workers), host->rack, host->leaves != 0});
  }
  return ring.rank < size;
}

}  // namespace

Incoming decode_incoming(Frame frame) {
  Incoming incoming;
  incoming.message.reset(roundel__wire__to_worker__unpack(
      nullptr, frame.body.size(), reinterpret_cast<const uint8_t*>(frame.body.data())));
  if (!incoming.message || (incoming.message->body_case == ROUNDEL__WIRE__TO_WORKER__BODY_RING &&
                            !read_hosts(*incoming.message->ring, incoming.hosts))) {
    throw Failure(Failure::Kind::kAborted,
                  "the agent sent a malformed message; use the same release of roundel and libroundel");
  }
  incoming.descriptor = std::move(frame.descriptor);
  return incoming;
}

AgentConnection::AgentConnection(const std::string& name) : socket_(connect_to(name)) {}

void AgentConnection::send(const FromWorker& message) {
  std::string body(roundel__wire__from_worker__get_packed_size(&message), '\0');
  roundel__wire__from_worker__pack(&message, reinterpret_cast<uint8_t*>(body.data()));
  const std::lock_guard lock(send_mutex_);
  writer_.push({std::move(body), Fd()});
  while (writer_.flush(socket_.get()) == FrameWriter::Flush::kWouldBlock) await(socket_.get(), POLLOUT);
}

bool AgentConnection::await_message(std::chrono::steady_clock::time_point deadline) {
  for (;;) {
    if (!next_) next_ = reader_.next();
    if (next_ || ended_) return true;
    const auto left =
        std::chrono::ceil<std::chrono::milliseconds>(deadline - std::chrono::steady_clock::now());
    if (left.count() <= 0) return false;
    if (await(socket_.get(), POLLIN, static_cast<int>(left.count()))) ended_ = !reader_.fill(socket_.get());
  }
}

std::optional<Incoming> AgentConnection::receive() {
  while (!await_message(std::chrono::steady_clock::now() + std::chrono::hours(1))) {
  }
  std::optional<Frame> frame = std::exchange(next_, std::nullopt);
  if (!frame) return std::nullopt;
  return decode_incoming(std::move(*frame));
}

void AgentConnection::close() { ::shutdown(socket_.get(), SHUT_RDWR); }

}  // namespace roundel::runtime
