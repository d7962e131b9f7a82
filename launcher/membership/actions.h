#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "control/event_loop.h"
#include "launcher/membership/events.h"

// What Membership has the launcher do, in the order given.

namespace roundel::launcher {
namespace action {

/// Announce a new generation to every host.
struct Form {
  /// Consecutive ranks on one host. Where ranks are kept, a host may have several such runs.
  struct Member {
    uint32_t host = 0;
    std::vector<uint32_t> slots;
  };

  Generation generation;
  std::vector<Member> ring;      ///< In rank order.
  std::set<WorkerId> leaving{};  ///< They only pass their parts on, and share no run with others.
};

/// Start workers.
struct Start {
  std::vector<Form::Member> plan;     ///< The ring, if all who are running and starting were to form one.
  std::map<WorkerId, uint32_t> tags;  ///< Those to start, each with the number that its output bears.
  uint64_t batch = 0;                 ///< Counts these actions, from 1.
  uint32_t restarts = 0;
  bool as_newcomers = false;    ///< Their init returns at once.
  std::set<WorkerId> spares{};  ///< Those of `tags` that are not in the plan. They are always newcomers.
};

/// Tell the members to leave this generation at their next commit.
struct Change {
  Generation generation;
};

/// A worker is not needed. If it is waiting it is told so, and gets time to exit. It is stopped otherwise.
struct Dismiss {
  WorkerId worker;
  std::string reason;
  bool is_waiting = false;
  bool is_spare = false;
};

/// A worker is sick, and is no longer waited for.
struct Kill {
  WorkerId worker;
  std::string because;
};

/// As in proto/worker.proto.
struct Save {
  enum class Kind { kNow, kLast, kNoNeed };

  WorkerId worker;
  Kind kind = Kind::kNow;
};

/// The answer to each CheckpointRequested so far.
struct AnswerCheckpoint {
  std::string text;
  bool has_failed = false;
};

/// Have one host try to reach another's agent.
struct Probe {
  uint64_t diagnosis = 0;
  uint32_t from = 0;
  uint32_t to = 0;
};

/// Log where these workers are. A Kill or a Stop that follows leaves them the time to say so.
struct ShowStacks {
  std::map<WorkerId, std::string> names;
};

struct Connect {
  uint32_t host = 0;
};

/// Have a host with no worker send its last output and exit.
struct Release {
  uint32_t host = 0;
};

/// A line for the user.
struct Note {
  std::string text;
  std::optional<Duration> recovery{};  ///< If it tells of one: from the failure until all could train.
};

/// Tell a waiting worker that no generation will come, or not at its stage.
struct Refuse {
  WorkerId worker;
  std::string reason;
  bool is_too_early = false;
};

/// Tell every host that a rank is gone from the generation.
struct Abort {
  Generation generation;
  uint32_t rank = 0;
  std::string reason;
  bool orderly = false;  ///< As in Abort of proto/worker.proto.
};

/// Have every host signal its workers, and kill them after the grace period.
struct Stop {
  int signal = 0;
  bool after_report = false;        ///< Workers inside the runtime first get a moment to report their error.
  std::optional<WorkerId> awaited;  ///< Gets longer: it may be the first cause, and on its way out.
};

/// Close the connection to a host that is lost.
struct Drop {
  uint32_t host = 0;
};

/// End without a verdict, and leave whatever workers there are to another launcher. Nothing follows.
struct StepAside {
  std::string reason;
};

/// No worker is left. Comes once.
struct Finish {};

}  // namespace action

using Action = std::variant<action::Start, action::Change, action::Dismiss, action::Connect, action::Release,
                            action::Note, action::Form, action::Refuse, action::Abort, action::Stop,
                            action::Kill, action::Save, action::AnswerCheckpoint, action::Probe,
                            action::ShowStacks, action::Drop, action::StepAside, action::Finish>;

/// The event that Membership is handling, as its parts see it: the time, and the actions so far.
struct Step {
  Time now;
  std::vector<Action> actions;

  void emit(Action action) { actions.push_back(std::move(action)); }
};

}  // namespace roundel::launcher
