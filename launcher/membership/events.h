#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "control/protocol.h"

// What can happen to a job. Each `reason` is a sentence that names the rank or host.

namespace roundel::launcher {

/// Stays the same for a worker's whole life, whatever its rank.
struct WorkerId {
  uint32_t host = 0;
  uint32_t slot = 0;

  bool operator==(const WorkerId&) const = default;
};

namespace event {

/// Any sign of life from a host's agent. Silence counts from the first one.
struct Heard {
  uint32_t host = 0;
};

/// The hosts' GPUs have been counted, before any host is ready. Hosts beyond these get no worker, and leave.
struct Settled {
  std::vector<uint32_t> slots;  ///< By host.
};

/// The host has checked the job and reached its peers.
struct HostReady {
  uint32_t host = 0;
};

/// The host has sent its last output and been released, so its silence means nothing.
struct HostDone {
  uint32_t host = 0;
};

/// The host's agent could not be reached, or its connection has closed.
struct HostLost {
  uint32_t host = 0;
  std::string reason;
};

/// A worker asks for a place in the next generation.
struct Joined {
  WorkerId worker;
};

struct Left {
  enum class Cause { kChoice, kConsequence, kFault };  ///< As in Leave of proto/worker.proto.

  WorkerId worker;
  Generation generation;  ///< None if it gave up waiting for one.
  Cause cause = Cause::kChoice;
  std::string reason;
};

/// A worker's process is gone.
struct Ended {
  WorkerId worker;
  int status = 0;
  std::string reason;
  bool stopped = false;  ///< Its agent had signalled it to stop.
  bool aborted = false;  ///< It had been told of another's failure.
  std::string signal;    ///< The name of the one that killed it, if any.
  bool out_of_memory = false;
};

/// The job cannot go on, through no worker's fault.
struct Fault {
  std::string reason;
  int status = kOwnFailureStatus;
  std::optional<uint32_t> host;  ///< None if the fault is the launcher's.
};

/// Workers have waited for each other for longer than the user allows.
struct Stalled {
  std::string reason;
};

/// The launcher got a signal that stops the job. In a job that is stopping, one from the keyboard forces the
/// stop.
struct Interrupted {
  int signal = 0;
};

/// Comes about once a heartbeat.
struct Tick {};

}  // namespace event

using Event = std::variant<event::Heard, event::Settled, event::HostReady, event::HostDone, event::HostLost,
                           event::Joined, event::Left, event::Ended, event::Fault, event::Stalled,
                           event::Interrupted, event::Tick>;

}  // namespace roundel::launcher
