#include "launcher/job/run.h"

#include "common/failure.h"
#include "control/descriptors.h"
#include "launcher/job/job.h"
#include "launcher/job/result_file.h"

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
  const ResultFile result_file(options.result_file);
  const Time begun = steady_now();
  JobResult result;
  try {
    result = Job(options).run();
  } catch (const std::exception& error) {
    result.verdict.consider(Verdict::Blame::kOwn, {.status = kOwnFailureStatus, .reason = error.what()});
    result.elapsed = time_since(begun);
    result.workers = count_workers(options);
    complain(error);
  }
  // The result is for the launcher that sees the job's end to write.
  if (result.has_stepped_aside) return kSteppedAsideStatus;
  try {
    result_file.write(result);
  } catch (const Failure& failure) {
    complain(failure);
    if (!result.verdict.failed()) return kOwnFailureStatus;
  }
  const int status = result.verdict.status();
  return options.connect.has_own_pod() ? elastic_pod_status(status) : status;
}

}  // namespace roundel::launcher
