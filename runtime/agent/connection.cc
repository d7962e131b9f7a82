#include "runtime/agent/connection.h"

#include <pb_decode.h>
#include <pb_encode.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <cstddef>

#include "common/concat.h"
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
    throw Failure(Failure::Kind::kAborted,
                  concat("cannot reach this host's agent: ", cause,
                         ". Its job has ended, or this process is in another network namespace. Start the "
                         "program with 'roundel run', or set ROUNDEL_ALONE=1 to run it alone"));
  }
  return socket;
}

bool await(int socket, short events, int milliseconds = -1) {
  pollfd watched{socket, events, 0};
  return ::poll(&watched, 1, milliseconds) > 0;
}

bool decode_host(pb_istream_t* stream, const pb_field_t* /*field*/, void** hosts) {
  roundel_wire_RingHost host{};
  if (!pb_decode(stream, roundel_wire_RingHost_fields, &host)) return false;
  if (host.workers == 0 || host.workers > kMostRanks) return false;
  static_cast<std::vector<Roster::Host>*>(*hosts)->push_back({host.name, static_cast<int>(host.workers)});
  return true;
}

// nanopb clears a oneof when it learns which member is present, so that member's callbacks are set only then.
bool prepare_body(pb_istream_t* /*stream*/, const pb_field_t* field, void** hosts) {
  if (field->tag == roundel_wire_ToWorker_ring_tag) {
    pb_callback_t& callback = static_cast<roundel_wire_Ring*>(field->pData)->hosts;
    callback.funcs.decode = decode_host;
    callback.arg = *hosts;
  }
  return true;
}

bool makes_sense(const Incoming& incoming) {
  if (incoming.message.which_body != roundel_wire_ToWorker_ring_tag) return true;
  int64_t size = 0;
  for (const Roster::Host& host : incoming.hosts) size += host.workers;
  return incoming.message.body.ring.rank < size && size <= kMostRanks;
}

}  // namespace

Incoming decode_incoming(Frame frame) {
  Incoming incoming;
  incoming.message.cb_body.funcs.decode = prepare_body;
  incoming.message.cb_body.arg = &incoming.hosts;
  pb_istream_t stream =
      pb_istream_from_buffer(reinterpret_cast<const pb_byte_t*>(frame.body.data()), frame.body.size());
  if (!pb_decode(&stream, roundel_wire_ToWorker_fields, &incoming.message) || !makes_sense(incoming)) {
    throw Failure(Failure::Kind::kAborted,
                  "the agent sent a malformed message; use the same release of roundel and libroundel");
  }
  incoming.descriptor = std::move(frame.descriptor);
  return incoming;
}

AgentConnection::AgentConnection(const std::string& name) : socket_(connect_to(name)) {}

void AgentConnection::send(const FromWorker& message) {
  size_t size = 0;
  pb_get_encoded_size(&size, roundel_wire_FromWorker_fields, &message);
  std::string body(size, '\0');
  pb_ostream_t stream = pb_ostream_from_buffer(reinterpret_cast<pb_byte_t*>(body.data()), size);
  if (!pb_encode(&stream, roundel_wire_FromWorker_fields, &message)) {
    throw std::logic_error(concat("cannot encode a message to the agent: ", PB_GET_ERROR(&stream)));
  }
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
