#include "launcher/status/client.h"

#include <thread>

#include "common/failure.h"
#include "control/descriptors.h"
#include "launcher/status/socket.h"
#include "proto/status.pb.h"

namespace roundel::launcher {
namespace {

constexpr Duration kPatience{10'000};
constexpr Duration kWatchInterval{1'000};

int complain(const std::string& text) {
  (void)write_all(STDERR_FILENO, concat("roundel: ", text, '\n'));
  return 1;
}

/// Gives nothing if it has complained.
std::optional<JobSocket> choose_job(std::optional<uint32_t> job) {
  std::vector<JobSocket> sockets = find_jobs();
  if (job) std::erase_if(sockets, [&](const JobSocket& launcher) { return launcher.pid != job; });
  const size_t foreign = std::erase_if(sockets, [&](const JobSocket& launcher) {
    return launcher.user != ::geteuid() && !(job && ::geteuid() == 0);
  });
  if (sockets.size() == 1) return sockets[0];
  std::string pids;
  for (const JobSocket& launcher : sockets) pids += concat(pids.empty() ? "" : ", ", launcher.pid);
  if (!sockets.empty()) {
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

int query_job(const StatusQuery& request) {
  const std::optional<JobSocket> launcher = choose_job(request.job);
  if (!launcher) return 1;
  wire::Query query;
  query.set_kind(request.as_json ? wire::Query::JSON : wire::Query::TABLE);
  if (!request.drain.empty()) query.set_kind(wire::Query::DRAIN);
  if (request.asks_for_checkpoint) query.set_kind(wire::Query::CHECKPOINT);
  const bool takes_long = query.kind() == wire::Query::DRAIN || query.kind() == wire::Query::CHECKPOINT;
  query.set_with_stacks(request.with_stacks);
  query.set_host(request.drain);
  const std::string_view between = !request.watches || request.as_json ? ""
                                   : ::isatty(STDOUT_FILENO) != 0      ? "\x1b[H\x1b[J"
                                                                       : "\n";
  for (bool is_first = true;; is_first = false) {
    const auto bytes =
        ask_job(*launcher, query.SerializeAsString(), takes_long ? std::nullopt : std::optional(kPatience));
    wire::Answer answer;
    if (!bytes || !answer.ParseFromString(*bytes))
      return is_first ? complain(concat("job ", launcher->pid, " has ended")) : 0;
    if (answer.is_refusal()) return complain(answer.text());
    if (const int error = write_all(STDOUT_FILENO, concat(between, answer.text())))
      throw_errno("write to standard output", error);
    if (!request.watches) return 0;
    std::this_thread::sleep_for(kWatchInterval);
  }
}

}  // namespace roundel::launcher
