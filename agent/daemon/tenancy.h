#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "agent/daemon/caller.h"
#include "agent/daemon/job_agent.h"
#include "agent/daemon/journal.h"
#include "agent/daemon/output_relay.h"
#include "agent/daemon/slots.h"

namespace roundel::agent {

/// Shows a chunk of a worker's output, and then calls `done`.
using ShowOutput = std::function<void(uint32_t rank, bool is_stderr, std::string bytes, Callback done)>;

/// One job's stay at a standing agent. It relays between the job's launcher and its agent. If the job may
/// outlive its launcher, it stands in for one that is away, and hands the workers to the next. Use it on the
/// loop's thread.
class Tenancy {
 public:
  struct Surroundings {
    EventLoop& loop;
    RpcClient& client;
    Slots& slots;
    const ShowOutput& show;  ///< May be null.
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
  Tenancy(Surroundings around, uint64_t id, Caller& launcher, wire::Claim claim,
          std::function<void(const Ending&)> on_over);
  Tenancy(const Tenancy&) = delete;
  Tenancy& operator=(const Tenancy&) = delete;
  ~Tenancy() { around_.slots.give_back(id_); }

  /// The latest that was accepted.
  [[nodiscard]] const wire::Claim& claim() const { return claim_; }
  [[nodiscard]] bool is_wanted_by(const wire::Claim& other) const;

  /// For a launcher that wants it. Rejects that one or the present one.
  void consider(Caller& launcher, const wire::Claim& other);

  void signal(int number);

  /// Ends the workers. `why` is for the log.
  void end(const std::string& why);

 private:
  void attach(Caller& launcher);
  void welcome(const std::optional<wire::Tenure>& tenure);
  void obey(const wire::ToAgent& order, const std::string& bytes);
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
  Journal journal_;
  std::shared_ptr<OutputRelay> output_;
  Timer next_tick_;
  Timer last_step_;
  std::optional<JobAgent> agent_;
};

}  // namespace roundel::agent
