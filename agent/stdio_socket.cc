#include "agent/stdio_socket.h"

#include <sys/socket.h>
#include <sys/stat.h>

#include <cerrno>
#include <tuple>

#include "control/descriptors.h"

namespace roundel::agent {
namespace {

bool are_one_socket(int a, int b) {
  struct stat first {};
  struct stat second {};
  return ::fstat(a, &first) == 0 && ::fstat(b, &second) == 0 && S_ISSOCK(first.st_mode) &&
         S_ISSOCK(second.st_mode) && first.st_ino == second.st_ino;
}

}  // namespace

StdioSocket::StdioSocket(EventLoop& loop, Fd input, Fd output) {
  if (are_one_socket(input.get(), output.get())) {
    socket_ = std::move(input);
    return;
  }
  std::tie(socket_, inner_) = make_socket_pair();
  const Callback hang_up = [this] { ::shutdown(inner_.get(), SHUT_RDWR); };
  inward_.emplace(loop, std::move(input), duplicate(inner_.get()), hang_up);
  outward_.emplace(loop, duplicate(inner_.get()), std::move(output), hang_up);
}

StdioSocket::Copy::Copy(EventLoop& loop, Fd from, Fd to, Callback on_end)
    : from_(std::move(from)),
      to_(std::move(to)),
      from_watch_(loop, from_.get()),
      to_watch_(loop, to_.get()),
      on_end_(std::move(on_end)) {
  make_nonblocking(to_.get());
  from_watch_.while_readable([this] { read(); });
}

void StdioSocket::Copy::read() {
  from_watch_.pause();
  if (!read_some(from_.get(), pending_)) return on_end_();
  write();
}

void StdioSocket::Copy::write() {
  const ssize_t written = ::write(to_.get(), pending_.data(), pending_.size());
  if (written < 0 && errno != EAGAIN && errno != EINTR) return on_end_();
  if (written > 0) pending_.erase(0, written);
  if (pending_.empty()) {
    from_watch_.while_readable([this] { read(); });
  } else {
    to_watch_.when_writable([this] { write(); });
  }
}

}  // namespace roundel::agent
