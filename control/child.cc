#include "control/child.h"

#include <linux/mempolicy.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <array>
#include <climits>
#include <cstddef>
#include <system_error>

#include "common/failure.h"
#include "common/quiet_thread.h"
#include "control/descriptors.h"
#include "control/signals.h"

namespace roundel {
namespace {

/// Memory that parent and child share until the exec.
struct Launch {
  const Spawn& spawn;
  std::vector<char*> arguments;
  std::vector<char*> environment;
  rlimit descriptor_limit;
  pid_t parent;
  int error = 0;
};

std::vector<char*> pointers_to(const std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (const std::string& text : strings) pointers.push_back(const_cast<char*>(text.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

void reset_signals() {
  for (int number = 1; number < NSIG; ++number) {
    if (number != SIGHUP) ::signal(number, SIG_DFL);
  }
  sigset_t none;
  ::sigemptyset(&none);
  ::sigprocmask(SIG_SETMASK, &none, nullptr);
}

/// A set of cores or nodes, as the kernel takes it.
struct Mask {
  static constexpr uint32_t kWordBits = sizeof(unsigned long) * CHAR_BIT;
  std::array<unsigned long, kMaxCores / kWordBits> words{};

  void add(uint32_t bit) {
    if (bit < kMaxCores) words[bit / kWordBits] |= 1UL << bit % kWordBits;
  }
};

void bind_to(const Binding& binding) {
  Mask cores;
  for (const uint32_t core : binding.cores) cores.add(core);
  ::syscall(SYS_sched_setaffinity, 0, sizeof cores.words, cores.words.data());
  int policy = 0;
  if (::syscall(SYS_get_mempolicy, &policy, nullptr, 0UL, nullptr, 0UL) != 0 || policy != MPOL_DEFAULT)
    return;
  Mask nodes;
  nodes.add(binding.node);
  ::syscall(SYS_set_mempolicy, MPOL_PREFERRED, nodes.words.data(), size_t{kMaxCores});
}

// Runs in the child, on the parent's memory: system calls only.
int become_program(void* shared) {
  Launch& launch = *static_cast<Launch*>(shared);
  const Spawn& spawn = launch.spawn;
  ::setsid();
  if (spawn.dies_with_parent) {
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (::getppid() != launch.parent) ::_exit(1);
  }
  if (::dup2(spawn.input, STDIN_FILENO) >= 0 && ::dup2(spawn.output, STDOUT_FILENO) >= 0 &&
      ::dup2(spawn.error, STDERR_FILENO) >= 0 &&
      (spawn.directory.empty() || ::chdir(spawn.directory.c_str()) == 0)) {
#ifdef SYS_close_range
    // Ours close on exec anyway. This is for those that we inherited, so an old kernel may refuse it.
    ::syscall(SYS_close_range, STDERR_FILENO + 1, ~0U, 0);
#endif
    ::setrlimit(RLIMIT_NOFILE, &launch.descriptor_limit);
    if (spawn.binding) bind_to(*spawn.binding);
    reset_signals();
    ::execve(spawn.program.c_str(), launch.arguments.data(), launch.environment.data());
  }
  launch.error = errno;
  ::_exit(1);
}

/// A descriptor that becomes readable once the child has ended, which it leaves to be reaped.
Fd exit_notice(pid_t child) try {
  constexpr long kPidfdOpen = 434;  // On every architecture. Headers from before Linux 5.3 lack it.
  if (Fd pidfd{static_cast<int>(::syscall(kPidfdOpen, child, 0))}) return pidfd;

  // On an older kernel or in a sandbox, a thread waits instead, and then closes a pipe.
  const auto pipe = std::make_shared<Pipe>(make_pipe());
  Fd notice = std::move(pipe->read);
  start_quiet_thread("roundel-wait", [child, pipe] {
    siginfo_t ending{};
    ::waitid(P_PID, child, &ending, WEXITED | WNOWAIT);
    pipe->write.reset();
  }).detach();
  return notice;
} catch (const std::system_error& error) {
  throw_errno("start a thread", error.code().value());
}

bool is_program(const std::string& path) {
  struct stat status {};
  return ::stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode) && ::access(path.c_str(), X_OK) == 0;
}

}  // namespace

Exit Exit::from_wait_status(int status) {
  return WIFSIGNALED(status) ? Exit{.signal = WTERMSIG(status)} : Exit{.code = WEXITSTATUS(status)};
}

std::string Exit::describe() const {
  return signal != 0 ? concat("was killed by ", signal_name(signal)) : concat("exited with status ", code);
}

Child::Child(EventLoop& loop, const Spawn& spawn, std::function<void(Exit)> on_exit)
    : on_exit_(std::move(on_exit)) {
  Launch launch{spawn, pointers_to(spawn.arguments), pointers_to(spawn.environment),
                inherited_descriptor_limit(), ::getpid()};
  // As posix_spawn does it, which can set neither a limit nor a parent-death signal.
  alignas(std::max_align_t) std::array<char, 65536> stack;
  pid_ = ::clone(become_program, stack.data() + stack.size(), CLONE_VM | CLONE_VFORK | SIGCHLD, &launch);
  if (pid_ < 0) throw_errno(concat("start ", spawn.program));
  try {
    if (launch.error != 0) throw_errno(concat("run ", spawn.program), launch.error);
    exit_notice_ = exit_notice(pid_);
    watch_.emplace(loop, exit_notice_.get());
  } catch (...) {
    ::kill(-pid_, SIGKILL);
    ::waitpid(pid_, nullptr, 0);
    throw;
  }
  watch_->while_readable([this] { collect(); });
}

Child::~Child() {
  if (!running()) return;
  signal_group(SIGKILL);
  ::waitpid(pid_, nullptr, 0);
}

void Child::signal_group(int number) const {
  if (running()) ::kill(-pid_, number);
}

void Child::collect() {
  int status = 0;
  if (!running() || ::waitpid(pid_, &status, WNOHANG) != pid_) return;
  watch_.reset();
  exit_notice_.reset();
  std::exchange(on_exit_, nullptr)(Exit::from_wait_status(status));
}

void Child::abandon() {
  signal_group(SIGKILL);
  watch_.reset();
  exit_notice_.reset();
}

std::vector<std::string> own_environment() {
  std::vector<std::string> variables;
  for (char** variable = environ; *variable != nullptr; ++variable) variables.emplace_back(*variable);
  return variables;
}

std::string working_directory() {
  const std::unique_ptr<char, void (*)(void*)> path(::get_current_dir_name(), std::free);
  if (!path) throw_errno("read the working directory");
  return path.get();
}

void set_variable(std::vector<std::string>& environment, const std::string& name, const std::string& value) {
  std::erase_if(environment,
                [prefix = name + '='](const std::string& each) { return each.starts_with(prefix); });
  environment.push_back(name + '=' + value);
}

std::optional<std::string> find_program(const std::string& name, std::string_view search_path,
                                        const std::string& directory) {
  const auto runs = [&](const std::string& path) {
    return is_program(path.starts_with('/') ? path : concat(directory, '/', path));
  };
  if (name.find('/') != std::string::npos) return runs(name) ? std::optional(name) : std::nullopt;
  for (size_t begin = 0; begin <= search_path.size();) {
    const size_t end = std::min(search_path.find(':', begin), search_path.size());
    std::string path = concat(end == begin ? "." : search_path.substr(begin, end - begin), '/', name);
    if (runs(path)) return path;
    begin = end + 1;
  }
  return std::nullopt;
}

}  // namespace roundel
