#pragma once

#include "control/signals.h"
#include "launcher/discovery/roster.h"
#include "launcher/discovery/script.h"
#include "launcher/discovery/service_watch.h"
#include "launcher/job/job_result.h"
#include "launcher/job/options.h"
#include "launcher/job/takeover.h"
#include "launcher/membership/id_board.h"
#include "launcher/status/monitor.h"
#include "launcher/status/stalls/watch.h"

namespace roundel::launcher {

/// The size of a static job whose slots are known, and otherwise 0.
[[nodiscard]] uint32_t count_workers(const Options& options);

/// Wires the launcher's parts together for one job. What agents, discovery and the user do becomes an event
/// for Membership, in feed(). Each action that comes back is carried out by a perform().
class Job {
 public:
  /// Keeps the reference.
  explicit Job(const Options& options);
  [[nodiscard]] JobResult run();

 private:
  void discover();
  void feed(const Event& event);
  void connected(uint32_t host);
  void hear(uint32_t host, const wire::FromAgent& message);
  [[nodiscard]] bool admits_library(uint32_t host, uint32_t data_protocol);
  void adopt_variables(const wire::Activity& activity);
  void note_partitioned_state();
  void update_stall_settings();
  void signalled(int number);
  void give_up_after(Duration grace);
  void tick();

  void perform(const action::Start& start);
  void perform(const action::Form& form);
  void perform(const action::Change& change) { fleet_.broadcast(Commands::change(change)); }
  void perform(const action::Dismiss& dismiss) {
    fleet_.send(dismiss.worker.host, Commands::dismiss(dismiss));
  }
  void perform(const action::Kill& kill) { fleet_.send(kill.worker.host, Commands::kill(kill)); }
  void perform(const action::Save& save) { fleet_.send(save.worker.host, Commands::save(save)); }
  void perform(const action::AnswerCheckpoint& outcome) { monitor_.answer_checkpoint(outcome); }
  void perform(const action::Probe& probe) {
    fleet_.send(probe.from, commands_.probe({probe.to}, probe.diagnosis));
  }
  void perform(const action::ShowStacks& show) { inspections_.log_stacks(show.names); }
  void perform(const action::Connect& connect);
  void perform(const action::Release& release);
  void perform(const action::Note& note);
  void perform(const action::Refuse& refuse) { fleet_.send(refuse.worker.host, Commands::refuse(refuse)); }
  void perform(const action::Abort& abort);
  void perform(const action::Stop& stop);
  void perform(const action::Drop& drop);
  void perform(const action::StepAside& step);
  void perform(const action::Finish& finish);

  void adopt(const event::Inherited& inherited, const std::vector<Host>& ring);
  void note_ring(const std::vector<Host>& ring);
  void begin(Generation generation);
  void forget(uint32_t host);
  void warn_of_unused_backend();
  void conclude();
  [[nodiscard]] JobResult result() const;
  [[nodiscard]] bool is_static() const { return options_.elastic.policy.is_static(); }

  const Options& options_;
  const Time begun_ = steady_now();
  const Timing timing_ =
      Timing::from_environment(options_.elastic.policy.rescales(), options_.elastic.host_timeout);
  JobPhase phase_ = JobPhase::kStarting;
  Generation generation_;
  std::shared_ptr<const std::string> formation_;  ///< The latest that this launcher has made.
  uint32_t size_ = count_workers(options_);       ///< The latest.
  bool expects_backend_ = std::ranges::count(options_.program.exports, "ROUNDEL_TORCH_BACKEND=roundel") != 0;
  bool has_attached_worker_ = false;  ///< A worker attaches as it imports the Python package.
  bool keeps_ranks_ = false;
  std::optional<std::pair<uint32_t, std::string>> first_library_;  ///< Its data protocol, and its host.
  std::string stepped_aside_because_;
  std::optional<Duration> elapsed_;  ///< Set when the last agent is gone.

  EventLoop loop_;
  SignalWatch signals_;  ///< Ahead of the members that start threads.
  Timer next_tick_{loop_};
  Timer give_up_{loop_};
  HostTable hosts_{options_.hosts, options_.connect};
  JobOutput output_;  ///< Ahead of the members that log.
  StallVariables stall_variables_{options_.program.exports};
  StallSettings stall_settings_ = stall_variables_.settings(options_.elastic.policy, timing_.link_timeout());
  Commands commands_;
  Membership membership_;
  IdBoard ids_;
  Inspections inspections_{
      loop_, [this](uint32_t host, std::string command) { fleet_.send(host, std::move(command)); }};
  StallWatch stalls_;
  Monitor monitor_;
  Fleet fleet_;
  BringUp bring_up_;
  Takeover takeover_;
  std::variant<std::monostate, DiscoveryScript, RosterWatch, ServiceWatch> discovery_;
};

}  // namespace roundel::launcher
