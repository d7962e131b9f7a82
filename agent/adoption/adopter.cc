#include "agent/adoption/adopter.h"

#include <sys/prctl.h>

#include <array>
#include <cstring>
#include <filesystem>

#include "agent/adoption/adopted_workers.h"
#include "agent/adoption/candidates.h"
#include "agent/net/addresses.h"
#include "agent/net/interface_choice.h"
#include "common/failure.h"
#include "control/affinity.h"
#include "control/child.h"
#include "control/descriptors.h"
#include "control/log.h"
#include "control/own_executable.h"
#include "control/protocol.h"
#include "control/signals.h"
#include "control/split.h"

namespace roundel::agent {
namespace {

// Beyond the timeout, so that a host which lacks a rank is the first to fail, and names it.
constexpr Duration kTimeForOtherHosts{3'000};
// Once this host's workers are gone. srun and MPICH take note of that only when we have closed their pipe
// too.
constexpr Duration kTimeForVerdict{1'000};
// Begins a broadcast that is a failure's text, and no invitation.
constexpr char kFailureMark = '!';

/// Keeps only its standard error, where the job's messages belong. Returns the socket.
Fd leave_worker() {
  const pid_t child = ::fork();
  if (child < 0) throw_errno("start a process");
  if (child > 0) ::_exit(0);
  ::setsid();
  ::prctl(PR_SET_NAME, "roundel-adopter");
  // Slurm signals every process of a step. This one ends when the workers have.
  for (const int number : job_signals()) ::signal(number, SIG_IGN);
  std::vector<int> inherited;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", ignored))
    inherited.push_back(std::stoi(entry.path().filename()));
  for (const int fd : inherited) {
    if (fd > STDERR_FILENO) ::close(fd);
  }
  CoreMask every_core;
  std::memset(every_core.data(), 0xff, sizeof every_core);
  ::sched_setaffinity(0, sizeof every_core, every_core.data());
  raise_descriptor_limit();
  Fd socket = duplicate(STDIN_FILENO);
  ::dup2(open_null().get(), STDIN_FILENO);
  return socket;
}

class Adopter {
 public:
  Adopter(const AdopterOptions& options, Fd socket);
  void run();

 private:
  void wait(Duration waited);
  void remind_of_exit();
  void gathered();
  [[nodiscard]] std::string invite();
  void launch(const std::string& invitation);
  void end(const std::string& reason);

  const AdopterOptions& options_;
  EventLoop loop_;
  Log log_{LogLevel::kWarning, true, [](const std::string& line) { (void)write_all(STDERR_FILENO, line); }};
  Candidates candidates_;
  Timer next_reminder_{loop_};
  Timer last_words_{loop_};
  Fd master_port_;  ///< Keeps it from others until the node starts.
  std::optional<Child> child_;
};

Adopter::Adopter(const AdopterOptions& options, Fd socket)
    : options_(options),
      candidates_(loop_, std::move(socket), options.host,
                  {.on_gathered = [this] { gathered(); },
                   .on_broadcast = [this](const std::string& text) { launch(text); },
                   .on_failure = [this](const std::string& reason) { end(reason); },
                   .on_first_success = [this] { remind_of_exit(); },
                   .on_all_gone = [this] { last_words_.start(kTimeForVerdict, [this] { loop_.stop(); }); }}) {
}

void Adopter::run() {
  try {
    wait(Duration(0));
    loop_.run();
  } catch (const Failure& failure) {
    candidates_.refuse(failure.what());
  }
}

void Adopter::wait(Duration waited) {
  const Duration step = waited >= options_.timeout
                            ? kTimeForOtherHosts
                            : std::min(options_.reminder_interval, options_.timeout - waited);
  next_reminder_.start(step, [this, waited = waited + step] {
    const std::string missing = candidates_.describe_missing();
    const std::string text =
        concat("init has waited ", whole_seconds(waited), " s for ",
               missing.empty() ? "the ranks of other hosts" : missing, " to call it too");
    if (waited > options_.timeout || (waited == options_.timeout && !missing.empty()))
      return end(text + "; if that is only slow, raise HOROVOD_START_TIMEOUT");
    // Of the hosts that have all their ranks, one is enough to say so.
    if (!missing.empty() || std::ranges::count(candidates_.ranks(), 0) != 0)
      log(text + "; if each process is meant to run on its own, set ROUNDEL_ALONE=1", LogLevel::kWarning);
    wait(waited);
  });
}

void Adopter::remind_of_exit() {
  next_reminder_.start(options_.reminder_interval, [this] {
    const std::string running = candidates_.describe_ranks(false);
    log(concat("the exit of ", candidates_.describe_ranks(true), " on ", options_.host, " has waited ",
               whole_seconds(options_.reminder_interval), " s for ",
               running.empty() ? "the ranks of other hosts" : running,
               " to end too. Files and sockets that were left open stay open until then"),
        LogLevel::kWarning);
  });
}

void Adopter::gathered() {
  if (!candidates_.job().can_broadcast()) return launch("");
  candidates_.broadcast(std::ranges::count(candidates_.ranks(), 0) != 0 ? invite() : "");
}

// A line with the master's port and addresses, and then a key for this job alone.
std::string Adopter::invite() try {
  master_port_ = bind_free_port(Network::kAny, {options_.first_port, options_.last_port});
  std::string text = concat(port_of(master_port_.get()));
  const auto addresses = choose_addresses(interface_addresses(), options_.interfaces, options_.host);
  for (const InterfaceAddress& entry : addresses) text += ' ' + entry.address;
  const Key key = make_key();
  return concat(text, addresses.empty() ? " 127.0.0.1\n" : "\n", key.certificate, key.private_key);
} catch (const Failure& failure) {
  return concat(kFailureMark, failure.what());
}

void Adopter::launch(const std::string& invitation) {
  if (invitation.starts_with(kFailureMark)) return end(invitation.substr(1));
  next_reminder_.cancel();
  master_port_.reset();
  const wire::Candidate& job = candidates_.job();
  std::string ranks;
  for (const uint32_t rank : candidates_.ranks()) ranks += concat(ranks.empty() ? "" : ",", rank);
  const Fd nothing = open_null();
  const Fd errors = duplicate(STDERR_FILENO);
  Spawn spawn{.program = own_executable(),
              .arguments = {"roundel", "agent", kLaunchAdoptedFlag, job.launcher(), job.program(),
                            concat(job.size()), ranks},
              .environment = own_environment(),
              .input = nothing.get(),
              .output = nothing.get(),
              .error = errors.get()};
  set_variable(spawn.environment, kAdopterSocketVariable, options_.socket_name);
  if (const size_t end = invitation.find('\n'); end != std::string::npos) {
    for (std::string& word : split(invitation.substr(0, end), ' '))
      spawn.arguments.push_back(std::move(word));
    set_variable(spawn.environment, "ROUNDEL_KEY_FILE", "");
    set_variable(spawn.environment, "ROUNDEL_KEY", invitation.substr(end + 1));
  }
  child_.emplace(loop_, spawn, [this](Exit exit) {
    end(concat("`roundel` on ", options_.host, ' ', exit.describe(),
               "; it has said why on the standard error of rank ", candidates_.job().rank()));
  });
}

void Adopter::end(const std::string& reason) {
  candidates_.refuse(reason);
  loop_.stop();
}

}  // namespace

int serve_adopter(const AdopterOptions& options) {
  Adopter(options, leave_worker()).run();
  return 0;
}

}  // namespace roundel::agent
