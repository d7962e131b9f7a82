#pragma once

#include <chrono>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/frames.h"
#include "common/parent_only_fd.h"
#include "proto/worker.nanopb.h"
#include "runtime/roster.h"

namespace roundel::runtime {

using FromWorker = roundel_wire_FromWorker;

/// One message from the agent.
struct Incoming {
  roundel_wire_ToWorker message{};
  std::vector<Roster::Host> hosts;  ///< Of a Ring.
  Fd descriptor;                    ///< Of a Grant.
};

/// Throws Failure if the frame is no message, or holds a ring that makes no sense.
[[nodiscard]] Incoming decode_incoming(Frame frame);

/// Fills one of nanopb's fixed fields, which is all zeroes so far. What does not fit is dropped.
template <size_t Size>
void set_text(char (&field)[Size], std::string_view text) {  // NOLINT(modernize-avoid-c-arrays)
  text.copy(field, Size - 1);
}

/// The socket to this host's agent.
class AgentConnection {
 public:
  /// `name` is the agent's abstract address.
  explicit AgentConnection(const std::string& name);

  /// Any thread. A lost connection is not reported here, but by receive().
  void send(const FromWorker& message);

  /// Waits for a message. Nothing means that the connection has ended. One thread at a time.
  [[nodiscard]] std::optional<Incoming> receive();

  /// Returns false if the deadline comes before receive() has something to return.
  [[nodiscard]] bool await_message(std::chrono::steady_clock::time_point deadline);

  /// Ends the connection, and so receive(). Any thread.
  void close();

 private:
  ParentOnlyFd socket_;
  FrameReader reader_;
  std::optional<Frame> next_;
  bool ended_ = false;
  std::mutex send_mutex_;
  FrameWriter writer_;
};

}  // namespace roundel::runtime
