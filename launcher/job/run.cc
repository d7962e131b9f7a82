#include "launcher/job/run.h"

#include "common/concat.h"
#include "common/failure.h"
#include "control/descriptors.h"
#include "launcher/job/job.h"
#include "launcher/result_file.h"

namespace roundel::launcher {
namespace {

void complain(const std::exception& error) {
  (void)write_all(STDERR_FILENO, alarming(STDERR_FILENO, concat("roundel: ", error.what())) + '\n');
}

}  // namespace

int run_job(const Options& options) {
  raise_descriptor_limit();
  // A log file that reaches the size limit must be an error to report, and not the job's end.
  ::signal(SIGXFSZ, SIG_IGN);
  const ResultFile result_file(options.output.result_file);
  const Time begun = std::chrono::steady_clock::now();
  Outcome outcome;
  try {
    outcome = Job(options).run();
  } catch (const std::exception& error) {
    outcome.verdict.consider(Verdict::Blame::kOwn, {.status = kOwnFailureStatus, .reason = error.what()});
    outcome.elapsed = std::chrono::duration_cast<Duration>(std::chrono::steady_clock::now() - begun);
    outcome.workers = count_workers(options);
    complain(error);
  }
  // The result is for the launcher that sees the job's end to write.
  if (outcome.has_stepped_aside) return kSteppedAsideStatus;
  try {
    result_file.write(outcome);
  } catch (const Failure& failure) {
    complain(failure);
    if (!outcome.verdict.failed()) return kOwnFailureStatus;
  }
  const bool has_own_pod = options.runs_in_pods() && !options.elastic.policy.is_static();
  return has_own_pod ? elastic_pod_status(outcome.verdict.status()) : outcome.verdict.status();
}

}  // namespace roundel::launcher
