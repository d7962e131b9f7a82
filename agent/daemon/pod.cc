#include <sys/statvfs.h>

#include "agent/daemon/daemon.h"
#include "agent/daemon/serve.h"
#include "common/concat.h"
#include "control/descriptors.h"
#include "control/log.h"
#include "control/own_executable.h"
#include "control/protocol.h"
#include "control/signals.h"

namespace roundel::agent {
namespace {

// For a log whose reader has stalled.
constexpr Duration kTimeToFlush{3'000};

void check_shared_memory(size_t gpus) {
  constexpr uint64_t kEnoughMiB = 1024;
  struct statvfs room {};
  if (gpus == 0 || ::statvfs("/dev/shm", &room) != 0) return;
  const uint64_t mebibytes = uint64_t{room.f_blocks} * room.f_frsize >> 20;
  if (mebibytes >= kEnoughMiB) return;
  log(concat("/dev/shm has only ", mebibytes, " MiB. Roundel does not use it, but NCCL does, and may fail; ",
             "mount an emptyDir with `medium: Memory` there"),
      LogLevel::kWarning);
}

/// A pod's life, from waiting for a launcher to its exit status.
class PodLife {
 public:
  explicit PodLife(const Pod& pod);
  [[nodiscard]] int run();

 private:
  void listening(uint16_t port, size_t gpus);
  void start_launcher();
  void await_launcher();
  void signalled(int number);
  void job_over(const JobSession::Ending& ending);
  void settle(int status);
  void exit_if_done();

  const Pod& pod_;
  EventLoop loop_;
  SignalWatch signals_;  ///< Ahead of the members that start threads.
  Log log_;
  ShowOutput show_;
  std::optional<int> status_;
  Timer deadline_{loop_};
  std::optional<Child> launcher_;
  Daemon daemon_;
};

PodLife::PodLife(const Pod& pod)
    : pod_(pod),
      signals_(loop_, job_signals(), [this](int number) { signalled(number); }),
      log_(LogLevel::kInfo, true, [](const std::string& line) { (void)write_all(STDERR_FILENO, line); }),
      show_(pod.open_log(loop_)),
      daemon_(
          loop_, {.address = pod.address, .key = pod.key, .pod_name = pod.name, .show = show_},
          {.on_listening = [this](uint16_t port, uint32_t /*slots*/, size_t gpus) { listening(port, gpus); },
           .on_job = [this] { deadline_.cancel(); },
           .on_job_over = [this](const JobSession::Ending& ending) { job_over(ending); }}) {}

int PodLife::run() {
  loop_.run();
  return status_.value_or(kOwnFailureStatus);
}

void PodLife::listening(uint16_t port, size_t gpus) {
  check_shared_memory(gpus);
  if (status_) return;
  if (!pod_.launcher.empty()) return start_launcher();
  log(concat(
      pod_.name, " waits on port ", port, " for the launcher, which is ",
      pod_.is_elastic ? concat("the pod that has ", pod_.role_variable, "=launcher") : "in the first pod"));
  await_launcher();
}

void PodLife::start_launcher() {
  const Fd input = duplicate(STDIN_FILENO);
  const Fd output = duplicate(STDOUT_FILENO);
  const Fd errors = duplicate(STDERR_FILENO);
  Spawn spawn{.program = own_executable(),
              .arguments = pod_.launcher,
              .environment = own_environment(),
              .input = input.get(),
              .output = output.get(),
              .error = errors.get()};
  set_variable(spawn.environment, pod_.role_variable, "launcher");
  launcher_.emplace(loop_, spawn, [this](Exit exit) {
    status_ = exit.status();
    exit_if_done();
  });
}

void PodLife::await_launcher() {
  deadline_.start(pod_.patience, [this] {
    log(concat(
            "no launcher has come in ", pod_.patience.count() / 1000,
            " s, which is --launcher-timeout; look at its log, and check that the Service selects this pod"),
        LogLevel::kError);
    settle(kOwnFailureStatus);
  });
}

void PodLife::signalled(int number) {
  if (launcher_ && launcher_->running() && !is_for_workers(number)) return launcher_->signal_group(number);
  daemon_.signal(number);
  if (daemon_.is_stopping() && daemon_.is_idle())
    settle(pod_.is_elastic ? kSteppedAsideStatus : kSignalledStatus + number);
}

void PodLife::job_over(const JobSession::Ending& ending) {
  if (launcher_ || !daemon_.is_idle()) return exit_if_done();
  if (ending.verdict) {
    const int status = static_cast<int>(ending.verdict->status());
    if (status != 0) log("the job failed: " + ending.verdict->reason(), LogLevel::kError);
    return settle(pod_.is_elastic ? elastic_pod_status(status) : status);
  }
  if (pod_.is_elastic && daemon_.is_stopping()) return settle(kSteppedAsideStatus);
  if (ending.timed_out || daemon_.is_stopping() || (!pod_.is_elastic && ending.was_set_up))
    return settle(kOwnFailureStatus);
  // A pod that the job has let go must not fail it by timing out.
  if (!pod_.is_elastic || !ending.was_released) await_launcher();
}

void PodLife::settle(int status) {
  status_ = status_.value_or(status);
  exit_if_done();
}

void PodLife::exit_if_done() {
  if (!status_ || !daemon_.is_idle()) return;
  daemon_.signal(SIGTERM);  // So that it takes no other job.
  deadline_.start(kTimeToFlush, [this] { loop_.stop(); });
  show_(0, false, "", [this] { loop_.stop(); });
}

}  // namespace

int serve_pod(const Pod& pod) { return PodLife(pod).run(); }

}  // namespace roundel::agent
