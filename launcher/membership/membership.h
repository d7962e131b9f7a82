#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "control/event_loop.h"
#include "launcher/hosts/host_list.h"
#include "launcher/membership/actions.h"
#include "launcher/membership/events.h"
#include "launcher/membership/verdict.h"

namespace roundel::launcher {

/// Decides who is in the job, and when and how it ends. Does no I/O and reads no clock.
///
/// A generation forms whenever every worker is waiting for one, so workers may init and shut down any number
/// of times. The job needs all of its workers: once one has ended no generation can form, and a failure stops
/// it. Events that are stale, repeated, or from a lost host change nothing.
class Membership {
 public:
  struct Settings {
    uint64_t epoch = 1;
    Duration host_timeout{60'000};
  };

  /// Each slot of `hosts` gets a worker. Events name a host by its index here.
  Membership(const std::vector<Host>& hosts, Settings settings);

  [[nodiscard]] std::vector<Action> on(const Event& event, Time now);

  /// Final once Finish has been returned, unless a host is lost or the launcher fails after that.
  [[nodiscard]] const Verdict& verdict() const { return verdict_; }

 private:
  enum class Phase { kPreparing, kRunning, kStopping, kFinished };
  enum class Standing { kOutside, kWaiting, kMember, kEnded };

  struct Worker {
    uint32_t rank = 0;
    Standing standing = Standing::kOutside;
    Verdict::Blame blame = Verdict::Blame::kOwn;  ///< What it would bear if it failed now.
    std::string context;                          ///< Why that is less than kOwn.
  };

  struct HostState {
    std::string name;
    std::vector<Worker> workers;  ///< By slot.
    std::optional<Time> last_heard;
    bool ready = false;
    bool lost = false;
  };

  struct Departure {
    WorkerId worker;
    std::string reason;
  };

  void handle(const event::Heard& heard);
  void handle(const event::Settled& settled);
  void handle(const event::HostReady& ready);
  void handle(const event::HostDone& done);
  void handle(const event::HostLost& lost);
  void handle(const event::Joined& joined);
  void handle(const event::Left& left);
  void handle(const event::Ended& ended);
  void handle(const event::Fault& fault);
  void handle(const event::Stalled& stalled);
  void handle(const event::Interrupted& interrupted);
  void handle(const event::Tick& tick);

  /// Null unless the worker has been started and has not ended.
  [[nodiscard]] Worker* find_running(WorkerId id);
  void move(Worker& worker, Standing standing);
  void note_stopped(WorkerId id, const Worker& worker);
  void form();
  void refuse(WorkerId id);
  void close_doors(const std::string& reason);
  void announce_departure(WorkerId id, const std::string& reason, bool orderly);
  void stop(action::Stop order);

  Settings settings_;
  std::vector<HostState> hosts_;
  Phase phase_ = Phase::kPreparing;
  uint32_t size_ = 0;
  uint32_t ready_hosts_ = 0;
  uint32_t waiting_ = 0;  ///< Workers whose standing is kWaiting.
  uint32_t running_ = 0;  ///< Workers that have been started and have not ended.

  Generation generation_;                     ///< The latest; none before the first.
  std::optional<Departure> first_departure_;  ///< From that generation.
  bool failure_announced_ = false;            ///< It has had an Abort that is not orderly.
  std::string closed_because_;                ///< Once set, no generation can form and nobody is waiting.
  std::optional<WorkerId> awaited_;  ///< It left, and the job is stopping because others then failed.
  Verdict verdict_;

  Time now_;
  std::optional<Time> last_tick_;
  std::vector<Action> actions_;  ///< Of the event in hand.
};

}  // namespace roundel::launcher
