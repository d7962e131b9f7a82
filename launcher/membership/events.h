#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "control/event_loop.h"
#include "control/protocol.h"

// What can happen to a job. Each `reason` is a sentence that names the rank or host.

namespace roundel::launcher {

/// Stays the same for a worker's whole life, whatever its rank.
struct WorkerId {
  uint32_t host = 0;
  uint32_t slot = 0;

  auto operator<=>(const WorkerId&) const = default;
};

/// A state that all members of a generation have voted for. The default value means none.
struct Commit {
  Generation generation;
  uint64_t sequence = 0;

  auto operator<=>(const Commit&) const = default;
};

/// As in proto/worker.proto.
enum class Stage { kUnknown, kAnyCall, kStateSync, kElasticFunction };

namespace event {

/// Any sign of life from a host's agent. Silence counts from the first one.
struct Heard {
  uint32_t host = 0;
};

/// The hosts' GPUs have been counted, before any host is ready. Hosts beyond these get no worker, and leave.
struct Settled {
  std::vector<uint32_t> slots;  ///< By host.
};

/// These are all the hosts now. One that is new has the next free index.
struct Listed {
  struct Entry {
    uint32_t host = 0;
    std::string name;
    std::string rack;
    uint32_t slots = 0;
    /// If it changes, this is a new machine under an old name, and bears no blame. Empty if unknown.
    std::string incarnation{};
  };
  std::vector<Entry> hosts;
};

/// The host has checked the job and reached its peers.
struct HostReady {
  uint32_t host = 0;
  uint32_t slots = 0;  ///< If its GPUs have decided them just now.
};

/// The host's agent has been told to stop.
struct HostDraining {
  uint32_t host = 0;
};

/// `roundel drain`: the host leaves the job, until it is listed anew.
struct HostCordoned {
  uint32_t host = 0;
};

/// Before any start, this launcher has found out what earlier ones have left. It takes over the workers named
/// here, as of the beginning of their generation; what they have done since follows as ordinary events.
struct Inherited {
  struct Worker {
    WorkerId id;
    uint32_t tag = 0;
    uint64_t batch = 0;
    std::optional<uint32_t> rank;  ///< Of a member.
    bool is_dismissed = false;
  };

  uint64_t epoch = 0;  ///< Of the generations to come.
  Generation generation{};
  uint32_t size = 0;
  std::vector<std::pair<uint32_t, uint32_t>> hosts{};  ///< In the ring's order, each with its slots.
  std::vector<Worker> workers{};
  std::string loss{};  ///< If some members are not among them.
  bool keeps_ranks = false;
};

/// Before any start, a late host has brought workers after all, so another Inherited follows.
struct Reconsidered {
  std::vector<uint32_t> hosts;  ///< They have been set up for a fresh start, and must be reached anew.
};

/// The login or agent of a host that was dropped or released has ended, so it may be reached anew.
struct HostGone {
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

struct Progress {
  bool keeps_state = false;  ///< If so, a Resumed follows the formation.
  Commit commit;             ///< Its newest.
  uint32_t steps_lost = 0;
  Stage stage = Stage::kUnknown;
  bool keeps_ranks = false;       ///< Its state is partitioned.
  std::vector<uint32_t> parts{};  ///< Of its newest commit: the ranks whose parts it holds.
  uint32_t part_count = 0;
};

/// A worker waits at the rendezvous for the next generation.
struct Arrived {
  WorkerId worker;
  Progress progress{};
};

/// Every member has the state, and the communicators work.
struct Resumed {
  Generation generation;
  uint64_t sequence = 0;
  bool from_disk = false;
  uint64_t nccl_ms = 0;  ///< NCCL's share of the time.
  bool keeps_ranks = false;
};

struct Left {
  enum class Cause {
    kChoice,
    kConsequence,
    kFault,
    kOwnFault,
    kFatal
  };  ///< As in Leave of proto/worker.proto.

  WorkerId worker;
  Generation generation;  ///< None if it gave up waiting for one.
  Cause cause = Cause::kChoice;
  std::string reason;
  std::optional<uint32_t> peer{};  ///< The rank at the other end of a broken link.
};

/// As in proto/worker.proto, like the next two.
struct Training {
  enum class Phase { kUnchanged, kBegun, kFinished, kFailed };

  WorkerId worker;
  Phase phase = Phase::kUnchanged;
  Duration longest_step{};
};

struct Saved {
  WorkerId worker;
  uint64_t sequence = 0;
  std::string error{};
  bool was_asked = false;
  std::vector<uint32_t> parts{};
  uint32_t part_count = 0;  ///< 0 if the state is not partitioned.
  uint64_t history = 0;
};

struct Closing {
  WorkerId worker;
  uint64_t sequence = 0;
};

/// `roundel checkpoint now`.
struct CheckpointRequested {};

/// The answer to a Probe.
struct Probed {
  uint64_t diagnosis = 0;
  uint32_t from = 0;
  uint32_t to = 0;
  bool has_reached = false;
};

struct GpuFault {
  WorkerId slot;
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
  uint64_t batch = 1;  ///< Of the Start that it came from, which tells it from its slot's later workers.
  std::string error_file{};  ///< As in Cause.
  bool is_early = false;     ///< It still fills its slot, and another Ended follows.
};

/// The job cannot go on, through no worker's fault. A job that can do without the host loses only that.
struct Fault {
  std::string reason;
  int status = kOwnFailureStatus;
  std::optional<uint32_t> host;  ///< None if the fault is the launcher's.
  bool is_final = false;         ///< It ends any job.
};

/// Members wait in an operation for ranks that have not submitted it.
struct Stalled {
  enum class Kind {
    kHang,      ///< For the hang timeout.
    kOverdue,   ///< For Membership::drain_deadline().
    kDeadlock,  ///< Every rank waits for another.
  };

  Kind kind = Kind::kHang;
  Generation generation{};
  std::string reason{};
  std::vector<uint32_t> culprits{};  ///< Ranks. There are none if all of them wait.
};

/// The program has set Horovod's variables for stalls, or has a partitioned state. The fields are as in
/// Policy.
struct StallLimits {
  std::optional<Duration> stall_warning;
  std::optional<Duration> hang_timeout;
  const char* hang_timeout_name = "";
  bool is_hang_timeout_default = false;
};

/// The launcher got a signal that stops the job. In a job that is stopping, one from the keyboard forces the
/// stop.
struct Interrupted {
  int signal = 0;
};

/// Comes about once a heartbeat, and ten times a second unless the job is static.
struct Tick {};

}  // namespace event

using Event =
    std::variant<event::Heard, event::Settled, event::Listed, event::HostDraining, event::HostGone,
                 event::HostCordoned, event::Inherited, event::Reconsidered, event::Resumed, event::HostReady,
                 event::HostDone, event::HostLost, event::Arrived, event::Left, event::Ended, event::Fault,
                 event::Training, event::Saved, event::Closing, event::CheckpointRequested, event::Probed,
                 event::GpuFault, event::Stalled, event::StallLimits, event::Interrupted, event::Tick>;

}  // namespace roundel::launcher
