#include "agent/workers/connection.h"

#include <sys/ioctl.h>

#include <poll.h>
#include <sys/socket.h>

#include "common/failure.h"

namespace roundel::agent {

Connection::Connection(EventLoop& loop, Fd socket)
    : socket_(std::move(socket)), watch_(loop, socket_.get()), retry_(loop) {}

void Connection::receive(std::function<void(const std::string&)> on_message, Callback on_closed) {
  on_message_ = std::move(on_message);
  on_closed_ = std::move(on_closed);
  watch_.while_readable([this] { read(); });
}

void Connection::catch_up() {
  const auto self = shared_from_this();
  pollfd readable{.fd = socket_.get(), .events = POLLIN};
  while (open_ && ::poll(&readable, 1, 0) > 0) read();
}

void Connection::send(std::string body, Fd descriptor) {
  if (!open_) return;
  writer_.push({std::move(body), std::move(descriptor)});
  flush();
}

size_t Connection::unread_bytes() const {
  int bytes = 0;
  return ::ioctl(socket_.get(), FIONREAD, &bytes) == 0 ? bytes : 0;
}

void Connection::close() {
  open_ = false;
  watch_.pause();
  ::shutdown(socket_.get(), SHUT_RDWR);
}

void Connection::read() {
  const auto self = shared_from_this();
  bool ended = !reader_.fill(socket_.get());
  while (open_) {
    std::optional<Frame> frame;
    try {
      frame = reader_.next();
    } catch (const Failure&) {
      ended = true;
    }
    if (!frame) break;
    const auto deliver = on_message_;
    deliver(frame->body);
  }
  if (!ended || !open_) return;
  close();
  std::exchange(on_closed_, nullptr)();
}

void Connection::flush() {
  // A closed socket is left for read() to find, since the worker's last words may still be waiting there.
  const FrameWriter::Flush outcome = writer_.flush(socket_.get());
  if (outcome == FrameWriter::Flush::kWouldBlock) watch_.when_writable([this] { flush(); });
  if (outcome == FrameWriter::Flush::kTooManyInFlight) retry_.start(Duration(20), [this] { flush(); });
}

}  // namespace roundel::agent
