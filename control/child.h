#pragma once

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "common/fd.h"
#include "control/affinity.h"
#include "control/event_loop.h"

namespace roundel {

/// How a process ended.
struct Exit {
  int code = 0;
  int signal = 0;  ///< If not 0, the signal that killed it.

  [[nodiscard]] static Exit from_wait_status(int status);

  /// As a shell gives it.
  [[nodiscard]] int status() const { return signal != 0 ? 128 + signal : code; }

  /// "exited with status 1" or "was killed by SIGKILL".
  [[nodiscard]] std::string describe() const;
};

/// A NUMA node for a process to run on. It takes its memory there while there is any, unless it has inherited
/// another policy. Whatever the kernel refuses of this is left out.
struct Binding {
  uint32_t node = 0;
  std::vector<uint32_t> cores;
};

struct Spawn {
  std::string program;                 ///< A path: PATH is not searched.
  std::vector<std::string> arguments;  ///< From argv[0].
  std::vector<std::string> environment;
  std::string directory;  ///< Empty for the parent's.
  int input = -1;         ///< Borrowed, like the next two, and all above 2.
  int output = -1;
  int error = -1;
  bool dies_with_parent = true;
  std::optional<Binding> binding;
};

/// Owns a child process. Use it on the loop's thread only.
///
/// The child leads a session of its own, so it has no terminal: it can neither prompt nor get a Ctrl-C behind
/// its parent's back. It starts with three descriptors, no signal blocked, and none ignored but an inherited
/// SIGHUP.
class Child {
 public:
  /// Throws Failure if the program cannot be started. `on_exit` may destroy the Child.
  Child(EventLoop& loop, const Spawn& spawn, std::function<void(Exit)> on_exit);

  /// Kills and reaps a child that still runs.
  ~Child();

  [[nodiscard]] pid_t pid() const { return pid_; }
  [[nodiscard]] bool running() const { return watch_.has_value(); }

  /// Signals the child's process group. Does nothing once the child is reaped, when the id may be another's.
  void signal_group(int number) const;

  /// Reaps the child and calls `on_exit`, if it has ended. The loop does this by itself too.
  void collect();

  /// Kills the child without waiting for it, since one that is stuck in a driver may not die. It is not
  /// reaped, and `on_exit` is not called.
  void abandon();

 private:
  pid_t pid_ = -1;
  Fd exit_notice_;
  std::optional<Watch> watch_;
  std::function<void(Exit)> on_exit_;
};

/// This process's variables, as NAME=value.
[[nodiscard]] std::vector<std::string> own_environment();

/// As the user's shell spells it: the target of a symbolic link or automount may differ between hosts.
[[nodiscard]] std::string working_directory();

/// In such a list, in place of any other of that name.
void set_variable(std::vector<std::string>& environment, const std::string& name, const std::string& value);

/// The file that a shell in `directory` would run for `name`, given `search_path` as its PATH.
[[nodiscard]] std::optional<std::string> find_program(const std::string& name, std::string_view search_path,
                                                      const std::string& directory);

}  // namespace roundel
