#pragma once

#include <chrono>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "common/frames.h"
#include "common/parent_only_fd.h"
#include "proto/worker.pb-c.h"
#include "runtime/generation/topology.h"

namespace roundel::runtime {

using FromWorker = Roundel__Wire__FromWorker;
using ToWorker = Roundel__Wire__ToWorker;

// From worker.proto.
inline constexpr size_t kMaxKeyBytes = 255;
inline constexpr size_t kMaxReasonBytes = 2047;

/// Packing only reads a message, but protobuf-c's fields are not const.
inline char* lend(const std::string& text) { return const_cast<char*>(text.c_str()); }

/// One message from the agent.
struct Incoming {
  struct Free {
    void operator()(ToWorker* decoded) const { roundel__wire__to_worker__free_unpacked(decoded, nullptr); }
  };

  std::unique_ptr<ToWorker, Free> message;
  std::vector<Topology::Host> hosts;  ///< Of a Ring.
  Fd descriptor;                      ///< Of a Grant.
};

/// Throws Failure if the frame is no message, or holds a ring that makes no sense.
[[nodiscard]] Incoming decode_incoming(Frame frame);

/// The socket to this host's agent.
class AgentConnection {
 public:
  /// `name` is the agent's abstract address.
  explicit AgentConnection(const std::string& name);
  explicit AgentConnection(Fd connected) : socket_(std::move(connected)) {}

  /// Any thread. A lost connection is not reported here, but by receive().
  void send(const FromWorker& message);
  /// `field` is the member of FromWorker's body that `body` goes into.
  template <class Body>
  void send(Roundel__Wire__FromWorker__BodyCase field, Body& body,
            Roundel__Wire__Generation* generation = nullptr) {
    FromWorker message = ROUNDEL__WIRE__FROM_WORKER__INIT;
    message.generation = generation;
    message.body_case = field;
    // The body is a union of pointers, so any member of it will do.
    message.rendezvous = reinterpret_cast<Roundel__Wire__Rendezvous*>(&body);
    send(message);
  }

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
