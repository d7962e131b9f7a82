#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "agent/daemon/caller.h"
#include "agent/daemon/job_agent.h"
#include "agent/daemon/journal.h"
#include "agent/daemon/output_relay.h"
#include "agent/daemon/slots.h"
#include "agent/formation_fetcher.h"

namespace roundel::agent {

/// One job on a standing agent, from its Claim until its last process has gone. It relays between the
/// launcher and the job's agent. While an elastic job has no launcher, it sends the heartbeats itself, and it
/// hands the workers to the next launcher. Use it on the loop's thread.
class JobSession {
 public:
  /// What a node does itself. Each may be null.
  struct Hooks {
    /// Shows a chunk of a worker's output, and then calls `done`.
    std::function<void(uint32_t rank, bool is_stderr, std::string bytes, Callback done)> show;
    /// Sees each Setup and Start before the job's agent does. Returns whether it has changed the command.
    std::function<bool(wire::ToAgent&)> amend;
  };

  struct Surroundings {
    EventLoop& loop;
    RpcClient& client;
    Slots& slots;
    const Hooks& hooks;
  };

  struct Ending {
    std::optional<wire::Finish::Verdict> verdict;
    bool was_set_up = false;
    bool was_released = false;  ///< By its launcher.
    bool timed_out = false;     ///< No launcher came back.
    /// A launcher that wants the host without these workers, and still waits for its Welcome.
    Caller* successor = nullptr;
  };

  /// `on_over` comes when no process of the job is left, and should destroy it. Throws Failure.
  JobSession(Surroundings around, uint64_t id, Caller& launcher, wire::Claim claim,
             std::function<void(const Ending&)> on_over);
  JobSession(const JobSession&) = delete;
  JobSession& operator=(const JobSession&) = delete;
  ~JobSession() { around_.slots.give_back(id_); }

  /// The latest that was accepted.
  [[nodiscard]] const wire::Claim& claim() const { return claim_; }
  [[nodiscard]] bool is_wanted_by(const wire::Claim& other) const;

  /// Call it if is_wanted_by(other). Either the new launcher is rejected, or it replaces the present one.
  void consider(Caller& launcher, const wire::Claim& other);

  void signal(int number);

  /// Ends the workers. `why` is for the log.
  void end(const std::string& why);

 private:
  void attach(Caller& launcher);
  void welcome(const std::optional<wire::SessionSnapshot>& snapshot);
  void obey(const wire::ToAgent& command, const std::string& bytes);
  void pass_on(const wire::ToAgent& command, const std::string& bytes);
  void adopt(const wire::Adopt& adopt);
  void relay(const std::string& bytes);
  void relay_output(const std::string& bytes);
  void lose_launcher();
  void set_away(bool is_away);
  void tick();
  void conclude();
  [[nodiscard]] bool can_wait_for_launcher() const;

  Surroundings around_;
  uint64_t id_;
  wire::Claim claim_;
  std::function<void(const Ending&)> on_over_;
  uint64_t epoch_;
  Caller* launcher_ = nullptr;
  bool is_adopted_ = true;  ///< The launcher knows all that the job's agent has said.
  bool is_away_ = false;
  bool is_ending_ = false;
  bool is_replaced_ = false;
  Duration silence_{0};  ///< Counted in ticks, so a pause of this process is not held against the launcher.
  Ending ending_;
  FormationFetcher fetcher_;  ///< It is here, and not only in the agent, since the journal needs the ring.
  Journal journal_;
  std::shared_ptr<OutputRelay> output_;
  Timer next_tick_;
  Timer last_step_;
  std::optional<JobAgent> agent_;
};

}  // namespace roundel::agent
