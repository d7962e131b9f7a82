#pragma once

#include <map>
#include <optional>
#include <set>

#include "control/event_loop.h"
#include "launcher/membership/events.h"
#include "proto/agent.pb.h"

namespace roundel::launcher {

/// Decides from the standing agents' session snapshots whether a new launcher takes their workers over, or
/// starts the job afresh. Does no I/O and reads no clock.
///
/// It takes over if most hosts of the newest generation still have it. With fewer, the others may have gone
/// on without them.
class TakeoverQuorum {
 public:
  struct Decision {
    event::Inherited inherited;
    const wire::SessionSnapshot* newest =
        nullptr;           ///< Null for a fresh start. Valid while the TakeoverQuorum is.
    std::string remark{};  ///< Why workers that were found are not taken over.
  };

  /// Hosts that do not answer are waited for: `patience` from the first answer, or `longest` if a majority
  /// hangs on them.
  TakeoverQuorum(uint64_t own_epoch, Duration patience, Duration longest)
      : own_epoch_(own_epoch), patience_(patience), longest_(longest) {}

  struct Answer {
    std::string name;
    std::optional<wire::SessionSnapshot> snapshot;
  };

  void hear(uint32_t host, Answer answer, Time now);
  /// For a host that has refused, or is lost. It may still answer later.
  void forget(uint32_t host, Time now);
  [[nodiscard]] size_t heard_of() const { return answers_.size() + failed_.size(); }
  [[nodiscard]] const std::map<uint32_t, Answer>& answers() const { return answers_; }

  /// Nothing, while it has to wait. `hosts` is how many are being dialled.
  [[nodiscard]] std::optional<Decision> decide(size_t hosts, Time now) const;

 private:
  [[nodiscard]] const wire::SessionSnapshot* find_newest() const;

  uint64_t own_epoch_;
  Duration patience_;
  Duration longest_;
  std::optional<Time> first_answer_;
  std::map<uint32_t, Answer> answers_;  ///< By host.
  std::set<uint32_t> failed_;
};

}  // namespace roundel::launcher
