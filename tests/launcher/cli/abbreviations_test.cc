#include <set>

#include <catch2/catch.hpp>

#include "control/split.h"
#include "launcher/cli/command_line.h"
#include "launcher/cli/spelling.h"

namespace roundel::launcher {
namespace {

// The names of all subcommands' flags, as users have had them. Never edit these: add a further list.
constexpr std::string_view kFirstRelease =
    "--agent-port --agents --autotune --autotune-bayes-opt-max-samples --autotune-gaussian-process-noise "
    "--autotune-log-file --autotune-steps-per-sample --autotune-warmup-samples --bind-to --binding-args "
    "--blacklist-cooldown-range --cache-capacity --check --check-build --checkpoint-dir "
    "--checkpoint-interval --config-file --cycle-time-ms --disable-cache --dry-run --elastic-timeout "
    "--factor --fusion-threshold-mb --gloo --gloo-timeout-seconds --grace-period --help "
    "--hierarchical-allgather --hierarchical-allreduce --host-discovery-script --host-timeout --hostfile "
    "--hosts --in-place --iterations --job --job-name --json --jsrun --key --launcher-timeout --listen "
    "--log-hide-timestamp --log-level --log-with-timestamp --log-without-timestamp --max-bytes --max-np "
    "--max-num-proc --max-restarts --metrics-port --min-bytes --min-np --min-num-proc --mpi --mpi-args "
    "--mpi-threads-disable --network-interface --network-interfaces --no-autotune "
    "--no-hierarchical-allgather --no-hierarchical-allreduce --no-log-hide-timestamp "
    "--no-mpi-threads-disable --no-stall-check --no-timeline-mark-cycles --no-torus-allreduce "
    "--num-nccl-streams --num-proc --on-failure --operation --output-filename --pods --port-range "
    "--prefix-output-with-timestamp --reduction --remote-path --reset-limit --result-file --root "
    "--service --shared-buffers --slots --slots-per-host --ssh-identity-file --ssh-port --stall-check "
    "--stall-check-shutdown-time-seconds --stall-check-warning-time-seconds --start-timeout --stdin "
    "--stdin-file --tcp --thread-affinity --timeline-filename --timeline-mark-cycles --torus-allreduce "
    "--type --verbose --version --watch -H -cb -h -hostfile -i -np -p -prefix-timestamp -v -x ";
constexpr std::string_view kAddedBeforeTorchrun = "--checkpoint-keep --hang-timeout --only --stacks ";

using FlagsByName = std::map<std::string, const Flag*>;

FlagsByName flags_among(const FlagGroups& groups, const std::set<std::string>& names) {
  FlagsByName found;
  for (const FlagGroup& group : groups) {
    for (const Flag& flag : group.flags) {
      for (const std::string& name : split(flag.names, ' ')) {
        if (names.contains(name)) found[name] = &flag;
      }
    }
  }
  return found;
}

/// A whole name, or a beginning that fits one flag. Null for any other word.
const Flag* meaning_then(const FlagsByName& flags, const std::string& word) {
  if (flags.contains(word)) return flags.at(word);
  std::set<const Flag*> fitting;
  for (const auto& [name, flag] : flags) {
    if (name.starts_with(word)) fitting.insert(flag);
  }
  return fitting.size() == 1 ? *fitting.begin() : nullptr;
}

/// Returns how many beginnings had a meaning.
size_t check_every_beginning(const FlagGroups& groups, const FlagsByName& then) {
  size_t checked = 0;
  for (const auto& [name, flag] : then) {
    for (size_t length = name.starts_with("--") ? 3 : 2; length <= name.size(); ++length) {
      const std::string word = name.substr(0, length);
      if (meaning_then(then, word) != flag) continue;
      INFO(word << " meant " << name);
      CHECK(find_flag(groups, word) == flag);
      ++checked;
    }
  }
  return checked;
}

TEST_CASE("every abbreviation that has ever worked keeps its meaning") {
  std::set<std::string> names;
  for (const std::string_view added : {kFirstRelease, kAddedBeforeTorchrun}) {
    for (const std::string& name : split(added, ' ')) names.insert(name);
    std::set<std::string> missing = names;
    size_t checked = 0;
    for (const Subcommand& subcommand : subcommands()) {
      INFO("roundel " << subcommand.name);
      const FlagGroups groups = subcommand.flags();
      const FlagsByName then = flags_among(groups, names);
      for (const auto& [name, flag] : then) missing.erase(name);
      checked += check_every_beginning(groups, then);
    }
    CAPTURE(missing);
    CHECK(missing.empty());
    CHECK(checked > 1000);
  }
}

TEST_CASE("a newer flag has the abbreviations that no older one fits") {
  const FlagGroups groups = subcommands().front().flags();
  CHECK(find_flag(groups, "--tor")->last_name() == "--torus-allreduce");
  CHECK(find_flag(groups, "--torc")->last_name() == "--torch-backend");
  CHECK(find_flag(groups, "--nproc_")->last_name() == "--nproc-per-node");
  CHECK(find_flag(groups, "--master") == nullptr);
}

}  // namespace
}  // namespace roundel::launcher
