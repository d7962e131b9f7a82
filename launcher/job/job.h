#pragma once

#include <optional>
#include <set>

#include "control/log.h"
#include "control/signals.h"
#include "launcher/core_shares.h"
#include "launcher/elastic/recruiter.h"
#include "launcher/elastic/succession.h"
#include "launcher/fleet.h"
#include "launcher/gpus/census.h"
#include "launcher/input_relay.h"
#include "launcher/membership/id_board.h"
#include "launcher/membership/membership.h"
#include "launcher/orders.h"
#include "launcher/outcome.h"
#include "launcher/output/recent_output.h"
#include "launcher/output/transcript.h"
#include "launcher/stalls/watch.h"
#include "launcher/view/monitor.h"

namespace roundel::launcher {

/// 0 while that is still open.
[[nodiscard]] uint32_t count_workers(const Options& options);

/// Turns what agents and the user do into events for Membership, and carries out its actions.
class Job {
 public:
  explicit Job(const Options& options);
  [[nodiscard]] Outcome run();

 private:
  // job.cc: its beginning and end, its clock, and the user.
  void feed(const Event& event);
  void signalled(int number);
  void output_failed(int fd, int error);
  void beat();
  void tick();
  void step_aside(const std::string& reason);
  void conclude();
  [[nodiscard]] Outcome outcome() const;

  // hearing.cc: what agents say.
  void connected(uint32_t host);
  void hear(uint32_t host, const wire::FromAgent& message);
  void show(wire::OutputChunk& chunk, Callback done);
  void counted(uint32_t host, const wire::Inventory& inventory);
  void place_workers();
  void prepared(uint32_t host, const wire::Prepared& prepared);
  void enter_host(uint32_t host, const wire::Prepared& prepared);
  void check_guessed_interface(uint32_t prober, const wire::Contact& target);
  void probed(uint32_t host, const wire::Probed& probed);
  void set_joining(WorkerId worker, bool joining);
  void found(uint32_t host, const wire::Tenure& tenure);
  void settle_succession();
  void take_over(const Succession& succession, const Succession::Decision& decision);

  // actions.cc: what Membership asks for.
  void relay_input(uint32_t host);
  void note_ring(const std::vector<Host>& hosts);
  void begin(Generation generation);
  void open_log_files(uint32_t highest_tag);
  void forget(uint32_t host);
  void perform(const action::Start& start);
  void perform(const action::Form& form);
  void perform(const action::Change& change);
  void perform(const action::Dismiss& dismiss);
  void perform(const action::Connect& connect);
  void perform(const action::Release& release);
  void perform(const action::Note& note);
  void perform(const action::Refuse& refuse);
  void perform(const action::Abort& abort);
  void perform(const action::Stop& stop);
  void perform(const action::Drop& drop);
  void perform(const action::StepAside& step) { step_aside(step.reason); }
  void perform(const action::Finish& finish);

  [[nodiscard]] static Time now() { return std::chrono::steady_clock::now(); }
  [[nodiscard]] Duration age() const { return std::chrono::duration_cast<Duration>(now() - begun_); }
  [[nodiscard]] const std::string& name(uint32_t host) const { return options_.hosts[host].name; }

  Options options_;  ///< Its hosts change as they are found, and their GPUs counted.
  Census census_{options_};
  const Time begun_ = now();
  const Timing timing_ = Timing::from_environment(options_.elastic);
  EventLoop loop_;
  SignalWatch signals_;  ///< Ahead of the members that start threads.
  std::vector<Route> routes_;
  LogFiles log_files_;
  Console console_;
  Log log_;
  Transcript transcript_;
  RecentOutput recent_;
  std::optional<InputRelay> input_;
  AddressBook addresses_;
  CoreShares cores_;
  Orders orders_;
  Membership membership_;
  IdBoard ids_;
  StallWatch stalls_;
  Monitor monitor_;
  std::optional<Succession> succession_;  ///< Until it is known whether an earlier launcher has left workers.
  Generation generation_;
  Timer next_beat_{loop_};
  Timer next_tick_{loop_};
  Timer give_up_{loop_};
  std::set<uint32_t> prepared_hosts_;
  std::map<uint32_t, std::string> guessed_interfaces_;  ///< Of hosts whose workers started before any probe.
  uint32_t size_ = count_workers(options_);             ///< The latest.
  bool started_ = false;
  bool finished_ = false;
  uint32_t connected_ = 0;
  std::string stepped_aside_because_;
  std::optional<Duration> elapsed_;  ///< Set when the last agent is gone.
  Fleet fleet_;
  std::optional<Recruiter> recruiter_;  ///< Until the end of a job that is not static.
};

}  // namespace roundel::launcher
