#pragma once

#include <compare>
#include <cstdint>
#include <string_view>

// What launcher and agent must agree on, beyond the messages of proto/agent.proto.

namespace roundel {

/// The `roundel` of a wheel finds its environment's interpreter there: python/roundel/command.py sets it.
inline constexpr const char* kOwnPythonVariable = "ROUNDEL_PYTHON";

/// The agent's first output. What comes before it is a login's noise; what follows is gRPC.
inline constexpr std::string_view kAgentMarker = "\x02roundel agent ready\x03";

inline constexpr const char* kControlMethod = "/roundel.wire.Agent/Control";
inline constexpr const char* kOutputMethod = "/roundel.wire.Agent/Output";
inline constexpr const char* kRegisterMethod = "/roundel.wire.Master/Register";

/// Where a standing agent listens, unless it is told otherwise.
inline constexpr uint16_t kAgentPort = 7117;

/// The arguments of `roundel agent` with which an agent starts the process that asks the GPU driver.
inline constexpr const char* kListGpus = "--list-gpus";
inline constexpr const char* kListGpusAndNccl = "--list-gpus-and-nccl";

/// Likewise for the adopter of workers that another launcher has started, and for its node or launcher.
inline constexpr const char* kAdoptFlag = "--adopt";
inline constexpr const char* kLaunchAdoptedFlag = "--launch-adopted";

inline constexpr int kUsageStatus = 2;
inline constexpr int kSignalledStatus = 128;  ///< Plus the signal's number, as in a shell.

/// The exit status when Roundel itself fails, and not a worker. `env`, `timeout` and `docker` use the same.
inline constexpr int kOwnFailureStatus = 125;

/// The exit status of a pod that leaves a job which goes on, and of a launcher that another has replaced.
inline constexpr int kSteppedAsideStatus = 75;

/// What a pod of an elastic job exits with when the job has ended with `status`. Its scheduler must be able
/// to tell that from a pod that has stepped aside, crashed or been killed.
[[nodiscard]] constexpr int elastic_pod_status(int status) {
  return status == kSteppedAsideStatus || status >= kOwnFailureStatus ? 1 : status;
}

/// A number for a text that every release computes alike (FNV-1a).
[[nodiscard]] constexpr uint32_t fingerprint(std::string_view text) {
  uint32_t hash = 2'166'136'261;
  for (const char letter : text) hash = (hash ^ static_cast<uint8_t>(letter)) * 16'777'619;
  return hash;
}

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
