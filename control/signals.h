#pragma once

#include <csignal>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "common/fd.h"
#include "control/event_loop.h"

namespace roundel {

/// "SIGKILL", or "signal 40" for one that has no name.
[[nodiscard]] std::string signal_name(int number);

/// The reverse of signal_name. Throws Failure for an unknown name.
[[nodiscard]] int signal_number(std::string_view name);

[[nodiscard]] bool is_ignored(int number);

/// Whether a repeat of the signal means that a person has lost patience. Others come twice by accident:
/// `timeout` signals both its child and its group, and a closing terminal and its shell each send SIGHUP.
[[nodiscard]] inline bool is_from_keyboard(int number) { return number == SIGINT || number == SIGQUIT; }

/// Whether the signal is merely passed on to workers, and stops nothing.
[[nodiscard]] inline bool is_for_workers(int number) { return number == SIGUSR1 || number == SIGUSR2; }

/// Those that stop a job or are passed on. A SIGHUP that is ignored stays ignored, as under nohup.
[[nodiscard]] std::vector<int> job_signals();

/// Blocks the signals, and returns a non-blocking descriptor that yields them instead. Threads inherit the
/// block, so call this before any is started.
[[nodiscard]] Fd divert_signals(const std::vector<int>& numbers);

/// The next signal from such a descriptor, or 0.
[[nodiscard]] int next_signal(int fd);

/// Turns signals into callbacks on the loop's thread. Make it before any other thread.
class SignalWatch {
 public:
  SignalWatch(EventLoop& loop, const std::vector<int>& numbers, std::function<void(int)> on_signal);

 private:
  Fd fd_;
  Watch watch_;
};

}  // namespace roundel
