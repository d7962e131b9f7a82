#pragma once

#include <catch2/catch.hpp>

#include "common/concat.h"
#include "control/signals.h"
#include "launcher/membership/membership.h"

namespace roundel::launcher {

using std::chrono::seconds;

inline std::string show(const action::Start& /*start*/) { return "start"; }
inline std::string show(const action::Finish& /*finish*/) { return "finish"; }
inline std::string show(const action::StepAside& /*step*/) { return "step aside"; }
inline std::string show(const action::Drop& drop) { return concat("drop ", drop.host); }

inline std::string show(const action::Change& /*change*/) { return "change"; }
inline std::string show(const action::Connect& connect) { return concat("connect ", connect.host); }
inline std::string show(const action::Release& release) { return concat("release ", release.host); }
inline std::string show(const action::Note& note) { return concat('"', note.text, '"'); }
inline std::string show(const action::Dismiss& dismiss) {
  return concat("dismiss ", dismiss.worker.host, '/', dismiss.worker.slot);
}

inline std::string show(WorkerId id) { return concat(id.host, '/', id.slot); }
inline std::string show(const action::Kill& kill) { return "kill " + show(kill.worker); }
inline std::string show(const action::AnswerCheckpoint& answer) { return "answer " + answer.text; }
inline std::string show(const action::Probe& probe) { return concat("probe ", probe.from, '>', probe.to); }
inline std::string show(const action::ShowStacks& stacks) {
  return "stacks of " + show(stacks.names.begin()->first);
}
inline std::string show(const action::Save& save) {
  return std::array{"save ", "save last ", "release "}[static_cast<int>(save.kind)] + show(save.worker);
}

inline std::string show(const action::Form& form) {
  std::string text = concat("form ", form.generation.epoch, '.', form.generation.counter, ':');
  for (const auto& [host, slots] : form.ring) {
    for (const uint32_t slot : slots)
      text += concat(' ', host, '/', slot, form.leaving.contains({host, slot}) ? "(leaves)" : "");
  }
  return text;
}

inline std::string show(const action::Refuse& refuse) {
  return (refuse.is_too_early ? "defer " : "refuse ") + show(refuse.worker);
}

inline std::string show(const action::Abort& abort) {
  return concat(abort.orderly ? "farewell " : "abort ", abort.generation.counter, ": rank ", abort.rank);
}

inline std::string show(const action::Stop& stop) {
  return concat("stop ", signal_name(stop.signal), stop.after_report ? " after report" : "",
                stop.awaited ? concat(" awaiting ", stop.awaited->host, '/', stop.awaited->slot) : "");
}

/// A job on a:2,b:1. Each step returns the actions as text.
struct Script {
  using Cause = event::Left::Cause;

  explicit Script(const Policy& policy = {}, Duration host_timeout = seconds(60))
      : membership({{"a", 2}, {"b", 1}}, {.epoch = 7, .policy = with(policy, host_timeout)}) {}

  static Policy with(Policy policy, Duration host_timeout) {
    policy.host_timeout = host_timeout;
    return policy;
  }

  std::string on(const Event& event) {
    std::string text;
    for (const Action& action : membership.on(event, now)) {
      text +=
          concat(text.empty() ? "" : "; ", std::visit([](const auto& which) { return show(which); }, action));
    }
    return text;
  }

  static WorkerId id(uint32_t rank) { return {rank / 2, rank % 2}; }

  std::string arrive(uint32_t rank) { return on(event::Arrived{id(rank)}); }

  std::string leave(uint32_t rank, uint64_t counter, Cause cause = Cause::kChoice) {
    const Generation generation = counter == 0 ? Generation{} : Generation{7, counter};
    return on(event::Left{id(rank), generation, cause, concat("rank ", rank, " left")});
  }

  std::string exit(uint32_t rank, int status, bool aborted = false) {
    return on(event::Ended{id(rank), status, concat("rank ", rank, " gave ", status), false, aborted});
  }

  std::string stopped(uint32_t rank) { return on(event::Ended{id(rank), 143, "stopped", true}); }

  /// Ticks once a second, with a heartbeat from host 0 only.
  std::string pass(seconds time) {
    std::string text;
    for (const Time end = now + time; now < end;) {
      now += seconds(1);
      text += on(event::Heard{0});
      text += on(event::Tick{});
    }
    return text;
  }

  void start() {
    for (const uint32_t host : {0, 1}) on(event::Heard{host});
    REQUIRE(on(event::HostReady{0}).empty());
    REQUIRE(on(event::HostReady{1}) == "start");
  }

  void start_and_form() {
    start();
    REQUIRE(arrive(2).empty());
    REQUIRE(arrive(0).empty());
    REQUIRE(arrive(1) == "form 7.1: 0/0 0/1 1/0");
  }

  [[nodiscard]] int status() const { return membership.verdict().status(); }
  [[nodiscard]] std::string summary() const { return membership.verdict().summary(Duration(41'250)); }

  Membership membership;
  Time now;
};

}  // namespace roundel::launcher
