#pragma once

#include <cstddef>
#include <deque>
#include <optional>
#include <string>
#include <string_view>

#include "common/fd.h"

namespace roundel {

/// The largest message between a worker and its agent.
inline constexpr size_t kMaxFrameBytes = size_t{4} << 20;

/// One message on a Unix stream socket, and the descriptor that travels with it, if any.
///
/// On the wire: four little-endian bytes (the body's length, with the top bit set if a descriptor belongs to
/// the frame), then the body. The descriptor is attached to the frame's first byte.
struct Frame {
  std::string body;
  Fd descriptor;
};

/// Cuts what arrives on a socket into frames. Never blocks. One thread at a time.
class FrameReader {
 public:
  /// Reads once. Returns false when the peer has closed the socket.
  [[nodiscard]] bool fill(int socket);

  /// Adds bytes that came without a descriptor.
  void feed(std::string_view bytes) { buffer_.append(bytes); }

  /// The next whole frame. Throws Failure for one that is too large or lacks its descriptor.
  [[nodiscard]] std::optional<Frame> next();

 private:
  std::string buffer_;
  std::deque<Fd> descriptors_;
};

/// Queues frames for a socket. Never blocks. One thread at a time.
class FrameWriter {
 public:
  /// kTooManyInFlight: this user's processes have sent more descriptors that nobody has received yet than
  /// this process may have open. No event tells when that is over.
  enum class Flush { kDone, kWouldBlock, kTooManyInFlight, kClosed };

  /// Throws Failure for a body above kMaxFrameBytes.
  void push(Frame frame);

  /// Writes as much as the socket takes.
  [[nodiscard]] Flush flush(int socket);

 private:
  std::deque<Frame> queue_;  ///< Bodies here begin with their length.
  size_t written_ = 0;       ///< Bytes of the first frame that are already sent.
};

}  // namespace roundel
