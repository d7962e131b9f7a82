#include "interrupts.h"

#include <nanobind/nanobind.h>
#include <semaphore.h>

#include <atomic>
#include <csignal>
#include <mutex>
#include <thread>

namespace roundel::python {
namespace {

namespace nb = nanobind;

// Most waits end by themselves before that, and leave the job usable for an `except KeyboardInterrupt`.
constexpr std::chrono::milliseconds kPatience{500};
constexpr uint64_t kAborting = UINT64_MAX;

// A signal's handler is the process's, so all of this is too.
unsigned long main_thread = 0;
struct sigaction pythons_action {};
sem_t interrupts;
uint64_t waits = 0;
std::atomic<uint64_t> current_wait = 0;  ///< Its number; 0 for none.
std::atomic<roundel_context*> current_context = nullptr;
std::mutex aborting;
std::atomic<void (*)(int)> on_sigterm = nullptr;
std::atomic<bool> got_sigterm = false;

void on_interrupt(int number) {
  const int error = errno;
  pythons_action.sa_handler(number);
  ::sem_post(&interrupts);
  errno = error;
}

[[noreturn]] void watch() {
  sigset_t all;
  ::sigfillset(&all);
  ::pthread_sigmask(SIG_BLOCK, &all, nullptr);
  for (;;) {
    if (::sem_wait(&interrupts) != 0) continue;
    uint64_t wait = current_wait.load();
    if (wait == 0) continue;
    std::this_thread::sleep_for(kPatience);
    const std::lock_guard lock(aborting);
    if (current_wait.compare_exchange_strong(wait, kAborting))
      roundel_abort(current_context.load(), "it got SIGINT");
  }
}

/// Each signal.signal() removes ours, so this is asked anew for each wait.
bool install_handler() {
  struct sigaction action {};
  ::sigaction(SIGINT, nullptr, &action);
  if (action.sa_handler == on_interrupt) return true;
  if (action.sa_handler == SIG_IGN || action.sa_handler == SIG_DFL || (action.sa_flags & SA_SIGINFO) != 0)
    return false;
  // The module under `signal`, which makes no enums of its results.
  static const nb::handle signals = nb::module_::import_("_signal").release();
  if (!signals.attr("getsignal")(SIGINT).is(signals.attr("default_int_handler"))) return false;
  [[maybe_unused]] static const bool is_started = [] {
    ::sem_init(&interrupts, 0, 0);
    std::thread(watch).detach();
    return true;
  }();
  pythons_action = action;
  action.sa_handler = on_interrupt;
  return ::sigaction(SIGINT, &action, nullptr) == 0;
}

}  // namespace

void set_main_thread(unsigned long ident) { main_thread = ident; }

void watch_for_sigterm() {
  struct sigaction action {};
  ::sigaction(SIGTERM, nullptr, &action);
  const bool is_plain =
      action.sa_handler != SIG_IGN && action.sa_handler != SIG_DFL && (action.sa_flags & SA_SIGINFO) == 0;
  if (on_sigterm != nullptr || !is_plain) return;
  on_sigterm = action.sa_handler;
  action.sa_handler = [](int number) {
    got_sigterm = true;
    on_sigterm.load()(number);
  };
  ::sigaction(SIGTERM, &action, nullptr);
}

bool has_had_sigterm() { return got_sigterm; }

Interruptible::Interruptible(roundel_context* context)
    : is_watched_(context != nullptr && PyThread_get_thread_ident() == main_thread && install_handler()) {
  if (!is_watched_) return;
  current_context.store(context);
  current_wait.store(++waits);
}

Interruptible::~Interruptible() {
  // The context must last until the abort has returned.
  if (is_watched_ && current_wait.exchange(0) == kAborting) const std::lock_guard lock(aborting);
}

}  // namespace roundel::python
