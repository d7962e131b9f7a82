#pragma once

#include <compare>
#include <cstdint>
#include <string_view>

// What launcher and agent must agree on, beyond the messages of proto/agent.proto.

namespace roundel {

/// The agent's first output. What comes before it is a login's noise; what follows is gRPC.
inline constexpr std::string_view kAgentMarker = "\x02roundel agent ready\x03";

inline constexpr const char* kControlMethod = "/roundel.wire.Agent/Control";
inline constexpr const char* kOutputMethod = "/roundel.wire.Agent/Output";

/// The arguments of `roundel agent` with which an agent starts the process that asks the GPU driver.
inline constexpr const char* kListGpus = "--list-gpus";
inline constexpr const char* kListGpusAndNccl = "--list-gpus-and-nccl";

/// The exit status when Roundel itself fails, and not a worker. `env`, `timeout` and `docker` use the same.
inline constexpr int kOwnFailureStatus = 125;

/// The number of a generation. Counters start at 1, so the default value means none.
struct Generation {
  uint64_t epoch = 0;
  uint64_t counter = 0;

  auto operator<=>(const Generation&) const = default;

  template <class Message>
  [[nodiscard]] static Generation of(const Message& message) {
    return {message.generation().epoch(), message.generation().counter()};
  }

  template <class Message>
  void stamp(Message& message) const {
    message.mutable_generation()->set_epoch(epoch);
    message.mutable_generation()->set_counter(counter);
  }
};

}  // namespace roundel
