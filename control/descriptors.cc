#include "control/descriptors.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include <array>

#include "common/failure.h"

namespace roundel {

Pipe make_pipe() {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) throw_errno("make a pipe");
  return {Fd(ends[0]), Fd(ends[1])};
}

std::pair<Fd, Fd> make_socket_pair() {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    throw_errno("make a socket pair");
  return {Fd(ends[0]), Fd(ends[1])};
}

Fd duplicate(int fd) {
  Fd copy(::fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
  if (!copy) throw_errno("duplicate a descriptor");
  return copy;
}

Fd open_null() {
  Fd null(::open("/dev/null", O_RDWR | O_CLOEXEC));
  if (!null) throw_errno("open /dev/null");
  return null;
}

Fd make_memory_file(std::string_view contents, std::string_view action) {
  Fd file(::memfd_create("roundel", MFD_CLOEXEC));
  if (const int error = file ? write_all(file.get(), contents) : errno) throw_errno(action, error);
  return file;
}

void make_nonblocking(int fd) {
  if (::fcntl(fd, F_SETFL, ::fcntl(fd, F_GETFL) | O_NONBLOCK) != 0) throw_errno("set up a descriptor");
}

void fill_standard_descriptors() {
  for (Fd null = open_null(); null.get() <= STDERR_FILENO; null = open_null()) (void)null.release();
}

int write_all(int fd, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(fd, bytes.data(), bytes.size());
    if (written >= 0) {
      bytes.remove_prefix(written);
    } else if (errno == EAGAIN) {
      // Whoever shares a terminal or pipe with us may have made it non-blocking.
      pollfd writable{.fd = fd, .events = POLLOUT};
      ::poll(&writable, 1, -1);
    } else if (errno != EINTR) {
      return errno;
    }
  }
  return 0;
}

bool read_some(int fd, std::string& into) {
  std::array<char, 65536> buffer;
  const ssize_t got = ::read(fd, buffer.data(), buffer.size());
  if (got < 0) return errno == EAGAIN || errno == EINTR;
  into.append(buffer.data(), got);
  return got > 0;
}

std::string read_file(const std::string& path) {
  const Fd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string contents;
  while (file && read_some(file.get(), contents)) {
  }
  return contents;
}

void raise_descriptor_limit() {
  rlimit limit = inherited_descriptor_limit();
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

size_t descriptor_limit() {
  rlimit limit = inherited_descriptor_limit();
  ::getrlimit(RLIMIT_NOFILE, &limit);
  return limit.rlim_cur;
}

const rlimit& inherited_descriptor_limit() {
  static const rlimit inherited = [] {
    rlimit limit{};
    if (::getrlimit(RLIMIT_NOFILE, &limit) != 0) throw_errno("read the descriptor limit");
    return limit;
  }();
  return inherited;
}

}  // namespace roundel
