#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "control/child.h"
#include "launcher/options.h"

namespace roundel::launcher {

/// What a discovery script has printed. Throws Failure.
[[nodiscard]] std::vector<Host> parse_discovered(const std::string& output, const Options& options);

/// Runs the discovery script, again a second after each run. Use it on the loop's thread.
///
/// A run that fails, hangs or prints nonsense is a warning, and the last good list holds.
class Discovery {
 public:
  struct Callbacks {
    std::function<void(const std::vector<Host>&)> on_hosts;  ///< After each good run.
    std::function<void(const std::string& reason)> on_first_run_failed;
  };

  /// Keeps the reference.
  Discovery(EventLoop& loop, const Options& options, Callbacks callbacks);
  Discovery(const Discovery&) = delete;
  Discovery& operator=(const Discovery&) = delete;
  ~Discovery() { end_run(); }

 private:
  struct Capture {
    Capture(EventLoop& loop, Fd read_end);
    /// Takes what has come. Beyond a limit it only notes that there was more.
    void read();

    Fd pipe;
    Watch watch;
    std::string text;
  };

  void run();
  void judge(Exit exit);
  void fail(const std::string& what);
  void end_run();

  EventLoop& loop_;
  const Options& options_;
  Callbacks callbacks_;
  Timer timer_;
  std::optional<Child> script_;
  std::optional<Capture> output_;
  std::optional<Capture> errors_;
  bool has_listed_ = false;
  bool had_hosts_ = false;
  int empty_runs_ = 0;
  std::string last_complaint_;
};

}  // namespace roundel::launcher
