#include "control/signals.h"

#include <sys/signalfd.h>

#include <array>
#include <utility>

#include "common/failure.h"

namespace roundel {
namespace {

// sigabbrev_np would do, but only from glibc 2.32.
constexpr auto kNames = std::to_array<std::pair<int, std::string_view>>({
    {SIGHUP, "SIGHUP"},
    {SIGINT, "SIGINT"},
    {SIGQUIT, "SIGQUIT"},
    {SIGILL, "SIGILL"},
    {SIGTRAP, "SIGTRAP"},
    {SIGABRT, "SIGABRT"},
    {SIGBUS, "SIGBUS"},
    {SIGFPE, "SIGFPE"},
    {SIGKILL, "SIGKILL"},
    {SIGUSR1, "SIGUSR1"},
    {SIGSEGV, "SIGSEGV"},
    {SIGUSR2, "SIGUSR2"},
    {SIGPIPE, "SIGPIPE"},
    {SIGALRM, "SIGALRM"},
    {SIGTERM, "SIGTERM"},
    {SIGXCPU, "SIGXCPU"},
    {SIGXFSZ, "SIGXFSZ"},
    {SIGSYS, "SIGSYS"},
});

}  // namespace

std::string signal_name(int number) {
  for (const auto& [known, name] : kNames) {
    if (known == number) return std::string(name);
  }
  return concat("signal ", number);
}

int signal_number(std::string_view name) {
  for (const auto& [number, known] : kNames) {
    if (known == name) return number;
  }
  refuse("unknown signal '", name, "'");
}

bool is_ignored(int number) {
  struct sigaction action {};
  return ::sigaction(number, nullptr, &action) == 0 && action.sa_handler == SIG_IGN;
}

std::vector<int> job_signals() {
  std::vector<int> numbers{SIGINT, SIGTERM, SIGQUIT, SIGUSR1, SIGUSR2};
  if (!is_ignored(SIGHUP)) numbers.push_back(SIGHUP);
  return numbers;
}

Fd divert_signals(const std::vector<int>& numbers) {
  sigset_t set;
  ::sigemptyset(&set);
  for (const int number : numbers) ::sigaddset(&set, number);
  ::pthread_sigmask(SIG_BLOCK, &set, nullptr);
  Fd fd(::signalfd(-1, &set, SFD_NONBLOCK | SFD_CLOEXEC));
  if (!fd) throw_errno("watch for signals");
  return fd;
}

int next_signal(int fd) {
  signalfd_siginfo info{};
  return ::read(fd, &info, sizeof info) == sizeof info ? static_cast<int>(info.ssi_signo) : 0;
}

SignalWatch::SignalWatch(EventLoop& loop, const std::vector<int>& numbers, std::function<void(int)> on_signal)
    : fd_(divert_signals(numbers)), watch_(loop, fd_.get()) {
  watch_.while_readable([this, on_signal = std::move(on_signal)] {
    if (const int number = next_signal(fd_.get())) on_signal(number);
  });
}

}  // namespace roundel
