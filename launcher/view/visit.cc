#include "launcher/view/visit.h"

#include <thread>

#include "common/concat.h"
#include "control/descriptors.h"
#include "launcher/view/door.h"
#include "proto/view.pb.h"

namespace roundel::launcher {
namespace {

constexpr Duration kPatience{10'000};
constexpr Duration kWatchInterval{1'000};

int complain(const std::string& text) {
  (void)write_all(STDERR_FILENO, concat("roundel: ", text, '\n'));
  return 1;
}

/// Gives nothing if it has complained.
std::optional<DoorSign> choose_door(std::optional<uint32_t> job) {
  std::vector<DoorSign> doors = find_doors();
  if (job) std::erase_if(doors, [&](const DoorSign& door) { return door.pid != job; });
  const size_t foreign = std::erase_if(
      doors, [&](const DoorSign& door) { return door.user != ::geteuid() && !(job && ::geteuid() == 0); });
  if (doors.size() == 1) return doors[0];
  std::string pids;
  for (const DoorSign& door : doors) pids += concat(pids.empty() ? "" : ", ", door.pid);
  if (!doors.empty()) {
    complain(
        concat("you have several jobs here; choose one with --job and its launcher's process id: ", pids));
  } else if (foreign != 0) {
    complain(job ? concat("job ", *job, " is another user's; ask as that user")
                 : "only other users have a job here; ask as the job's user");
  } else {
    complain(concat(
        job ? concat("job ", *job, " has no launcher") : "no job has its launcher",
        " here; ask on the machine where it was started, which in Kubernetes is the launcher's pod, or "
        "else pod 0"));
  }
  return std::nullopt;
}

}  // namespace

int visit_job(const Visit& visit) {
  const std::optional<DoorSign> door = choose_door(visit.job);
  if (!door) return 1;
  const bool drains = !visit.drain.empty();
  wire::Query query;
  query.set_kind(drains ? wire::Query::DRAIN : visit.as_json ? wire::Query::JSON : wire::Query::TABLE);
  query.set_host(visit.drain);
  const std::string_view between = !visit.watches || visit.as_json ? ""
                                   : ::isatty(STDOUT_FILENO) != 0  ? "\x1b[H\x1b[J"
                                                                   : "\n";
  for (bool is_first = true;; is_first = false) {
    const auto bytes =
        knock(*door, query.SerializeAsString(), drains ? std::nullopt : std::optional(kPatience));
    wire::Answer answer;
    if (!bytes || !answer.ParseFromString(*bytes))
      return is_first ? complain(concat("job ", door->pid, " has ended")) : 0;
    if (answer.is_refusal()) return complain(answer.text());
    if (const int error = write_all(STDOUT_FILENO, concat(between, answer.text())))
      throw_errno("write to standard output", error);
    if (!visit.watches) return 0;
    std::this_thread::sleep_for(kWatchInterval);
  }
}

}  // namespace roundel::launcher
