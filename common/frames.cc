#include "common/frames.h"

#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>

#include "common/failure.h"

namespace roundel {
namespace {

constexpr size_t kPrefixBytes = 4;
constexpr uint32_t kHasDescriptor = 1U << 31;
// Descriptors are consumed frame by frame, so more than a few waiting means that the peer sends strays.
constexpr size_t kMaxWaitingDescriptors = 16;

struct alignas(cmsghdr) DescriptorSpace {
  std::array<char, CMSG_SPACE(sizeof(int))> bytes{};
};

void check_size(size_t bytes) {
  if (bytes > kMaxFrameBytes) refuse("a message of ", bytes, " bytes is above the limit of ", kMaxFrameBytes);
}

}  // namespace

bool FrameReader::fill(int socket) {
  std::array<char, 16384> chunk;
  DescriptorSpace space;
  iovec data{chunk.data(), chunk.size()};
  msghdr message{.msg_iov = &data, .msg_iovlen = 1, .msg_control = &space, .msg_controllen = sizeof space};
  const ssize_t got = ::recvmsg(socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  if (got < 0) return errno == EAGAIN || errno == EINTR;
  if (const cmsghdr* header = CMSG_FIRSTHDR(&message); header != nullptr && header->cmsg_type == SCM_RIGHTS) {
    for (size_t at = 0; CMSG_LEN(at + sizeof(int)) <= header->cmsg_len; at += sizeof(int)) {
      int fd = -1;
      std::memcpy(&fd, CMSG_DATA(header) + at, sizeof fd);
      descriptors_.emplace_back(fd);
    }
  }
  buffer_.append(chunk.data(), static_cast<size_t>(got));
  return got > 0 && descriptors_.size() <= kMaxWaitingDescriptors;
}

std::optional<Frame> FrameReader::next() {
  if (buffer_.size() < kPrefixBytes) return std::nullopt;
  uint32_t prefix = 0;
  for (size_t i = 0; i < kPrefixBytes; ++i) prefix |= uint32_t{static_cast<uint8_t>(buffer_[i])} << (8 * i);
  const size_t length = prefix & ~kHasDescriptor;
  check_size(length);
  if (buffer_.size() < kPrefixBytes + length) return std::nullopt;

  Frame frame{buffer_.substr(kPrefixBytes, length), Fd()};
  buffer_.erase(0, kPrefixBytes + length);
  if ((prefix & kHasDescriptor) != 0) {
    // The kernel drops a descriptor that the receiver has no room for, and delivers the bytes all the same.
    if (descriptors_.empty()) throw_errno("receive a descriptor", EMFILE);
    frame.descriptor = std::move(descriptors_.front());
    descriptors_.pop_front();
  }
  return frame;
}

void FrameWriter::push(Frame frame) {
  check_size(frame.body.size());
  const uint32_t prefix = static_cast<uint32_t>(frame.body.size()) | (frame.descriptor ? kHasDescriptor : 0);
  frame.body.insert(0, kPrefixBytes, '\0');
  for (size_t i = 0; i < kPrefixBytes; ++i) frame.body[i] = static_cast<char>(prefix >> (8 * i));
  queue_.push_back(std::move(frame));
}

FrameWriter::Flush FrameWriter::flush(int socket) {
  while (!queue_.empty()) {
    Frame& frame = queue_.front();
    iovec data{frame.body.data() + written_, frame.body.size() - written_};
    msghdr message{.msg_iov = &data, .msg_iovlen = 1};
    DescriptorSpace space;
    if (frame.descriptor) {
      message.msg_control = &space;
      message.msg_controllen = sizeof space;
      auto* header = reinterpret_cast<cmsghdr*>(&space);
      *header = {.cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
      const int fd = frame.descriptor.get();
      std::memcpy(CMSG_DATA(header), &fd, sizeof fd);
    }
    const ssize_t sent = ::sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent < 0) {
      if (errno == EINTR) continue;
      if (errno == ETOOMANYREFS) {
        // That may last as long as some other process is stopped, and an abort must not wait for it.
        const auto plain = std::ranges::find_if(queue_, [](const Frame& each) { return !each.descriptor; });
        if (plain == queue_.end()) return Flush::kTooManyInFlight;
        std::rotate(queue_.begin(), plain, plain + 1);
        continue;
      }
      return errno == EAGAIN ? Flush::kWouldBlock : Flush::kClosed;
    }
    frame.descriptor.reset();
    written_ += static_cast<size_t>(sent);
    if (written_ == frame.body.size()) {
      queue_.pop_front();
      written_ = 0;
    }
  }
  return Flush::kDone;
}

}  // namespace roundel
