#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "launcher/agents/host_table.h"
#include "launcher/agents/timing.h"
#include "launcher/membership/actions.h"
#include "launcher/membership/policy.h"
#include "launcher/membership/verdict.h"

namespace roundel::launcher {

/// Encodes the commands that the launcher sends to the agents of one job. Each result is a serialised
/// ToAgent, and the function is named after its body in proto/agent.proto. Pass it to Fleet::send().
class Commands {
 public:
  /// Keeps the references. Makes the job's token, and reads this process's directory and environment.
  /// Throws Failure.
  Commands(const HostTable& hosts, const ProgramOptions& program, const Policy& policy = {},
           Timing timing = Timing::from_environment());

  [[nodiscard]] const Timing& timing() const { return timing_; }

  /// With standing agents it is the time of the start, so that a job's later launcher has a higher one.
  [[nodiscard]] uint64_t epoch() const { return epoch_; }

  [[nodiscard]] const std::string& token() const { return token_; }

  /// From now on this launcher leads the job, with that epoch, and with the token of its workers if it has
  /// any.
  void take_charge(uint64_t epoch, const std::string& token);

  [[nodiscard]] std::string claim(uint32_t host) const;
  /// Keeps a host's workers if there is a `newest` that it may lag behind, and has them ended otherwise.
  [[nodiscard]] std::string adopt(const wire::SessionSnapshot* newest) const;

  /// kCount asks only how many GPUs are visible, and kListing for the full inventory.
  enum class Purpose { kJob, kCheckup, kCount, kListing };

  [[nodiscard]] std::string setup(uint32_t host, Purpose purpose = Purpose::kJob) const;
  [[nodiscard]] std::string probe(const std::vector<uint32_t>& targets, uint64_t diagnosis = 0) const;
  /// By host. `reader` is the worker that reads standard input, if one of these does.
  [[nodiscard]] std::map<uint32_t, std::string> start(const action::Start& start,
                                                      std::optional<WorkerId> reader) const;
  /// The ring as a list of hosts.
  [[nodiscard]] std::vector<Host> hosts_of(const std::vector<action::Form::Member>& ring) const;
  [[nodiscard]] std::string formation(const action::Form& form) const;

  [[nodiscard]] static std::string refuse(const action::Refuse& refuse);
  [[nodiscard]] static std::string dismiss(const action::Dismiss& dismiss);
  [[nodiscard]] static std::string kill(const action::Kill& kill);
  [[nodiscard]] static std::string save(const action::Save& save);
  [[nodiscard]] static std::string change(const action::Change& change);
  [[nodiscard]] static std::string abort(const action::Abort& abort);
  [[nodiscard]] static std::string stop(uint32_t host, const action::Stop& stop);
  [[nodiscard]] static std::string id(Generation generation, const std::string& key,
                                      const std::string& value);
  [[nodiscard]] static std::string inquiry(Generation generation, uint64_t number);
  /// Has this rank abort the generation.
  [[nodiscard]] static std::string finding(Generation generation, uint32_t rank, const std::string& reason);
  [[nodiscard]] static std::string list_gpus();
  [[nodiscard]] static std::string keeps_ranks();
  [[nodiscard]] static std::string signal(int number);
  [[nodiscard]] static std::string input(const std::string& chunk);
  /// With a verdict if the whole job is over.
  [[nodiscard]] static std::string finish(const Verdict* verdict = nullptr);

 private:
  /// It stays through restarts, and when a launcher takes the workers over.
  [[nodiscard]] uint32_t job_id() const;
  [[nodiscard]] uint32_t checkpoint_owner() const;

  const HostTable& hosts_;
  const ProgramOptions& program_;
  Policy policy_;
  Timing timing_;
  std::string token_;
  uint64_t epoch_ = 1;
  bool is_in_charge_ = false;
  std::string directory_;
  std::string expected_program_;  ///< As in Setup.
  std::string expected_python_;
};

}  // namespace roundel::launcher
