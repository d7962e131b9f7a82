#pragma once

#include <roundel/roundel.h>

namespace roundel::python {

/// Call once, from Python's main thread or any other, with the main thread's identity as `threading` has it.
void set_main_thread(unsigned long ident);

/// While one lives on the main thread, a SIGINT that would raise KeyboardInterrupt ends that thread's wait.
///
/// Python's handler only sets a flag, which nobody looks at inside the library. So a handler of ours goes
/// ahead of it, and if the same wait is still on a moment later, a thread aborts the job. A handler that the
/// program has installed is left alone, and runs when the wait is over: it may want to save with a
/// collective.
class Interruptible {
 public:
  /// With the interpreter's lock. Does nothing for a null context.
  explicit Interruptible(roundel_context* context);
  Interruptible(const Interruptible&) = delete;
  Interruptible& operator=(const Interruptible&) = delete;
  ~Interruptible();

 private:
  bool is_watched_ = false;
};

/// The first call goes in front of the program's handler, which may do no more than set a flag.
void watch_for_sigterm();
[[nodiscard]] bool has_had_sigterm();

}  // namespace roundel::python
