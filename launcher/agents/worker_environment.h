#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "launcher/agents/connect/route.h"
#include "launcher/hosts/address_book.h"
#include "launcher/hosts/placement.h"

// Variables are NAME=value throughout. Of two with one name, the later one counts.

namespace roundel::launcher {

/// Where torch.distributed's store will listen: a free port on rank 0's host.
struct Master {
  std::string address;
  uint32_t port = 0;
};

/// Which job the workers belong to, and how often all of its workers have been started again.
struct Attempt {
  uint32_t job_id = 0;
  uint32_t restarts = 0;
  uint32_t max_restarts = 0;
};

/// What every worker of a host gets from the launcher's own variables and from its flags.
struct JobEnvironment {
  std::vector<std::string> variables;
  std::vector<std::string> account;  ///< HOME and the like, which hold only for a login as the same user.
};

/// Variables that describe the launcher's machine or session go to a remote host only if -x names them.
/// A pod gets no others either, since it has its own, and a step that may be in a container only Slurm's.
[[nodiscard]] JobEnvironment job_environment(const ProgramOptions& options, std::vector<std::string> own,
                                             const Route& route, bool in_pods);

/// What the launcher works out for one host.
struct HostEnvironment {
  std::vector<std::string> assigned;  ///< These override inherited variables, but none that -x names.
  std::vector<std::string> defaults;  ///< These override nothing.
};

[[nodiscard]] HostEnvironment host_environment(const ProgramOptions& options, const AddressBook::Entry& host,
                                               const Master& master, const Attempt& attempt);

/// Horovod's and torchrun's variables for one worker. They override all others.
[[nodiscard]] std::vector<std::string> worker_environment(const RankInfo& ranks, const std::string& host_name,
                                                          size_t hosts);

/// What srun would tell the workers if it had started them as one step, in place of what it has told an agent
/// or the batch script.
class SlurmEnvironment {
 public:
  /// The slots are those that workers have.
  SlurmEnvironment(std::vector<Host> ring, const SlurmOptions& slurm);

  [[nodiscard]] std::vector<std::string> of_worker(const RankInfo& ranks) const;

 private:
  std::vector<std::string> shared_;
  std::vector<uint32_t> first_ranks_{0};  ///< By host, and then the job's size.
};

}  // namespace roundel::launcher
