#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "control/child.h"
#include "launcher/hosts/host_list.h"

namespace roundel::launcher {

/// Runs the discovery script, again a second after each run. Use it on the loop's thread.
///
/// A run that fails, hangs or prints nonsense is a warning, and the last good list holds.
class DiscoveryScript {
 public:
  struct Settings {
    std::string command;
    std::chrono::seconds timeout;
    uint32_t slots_per_host = 0;  ///< For a host that is printed without slots. If 0, that needs the next.
    bool one_per_gpu = false;
  };
  struct Callbacks {
    std::function<void(const std::vector<Host>&)> on_hosts;  ///< After each good run.
    std::function<void(const std::string& reason)> on_first_run_failed;
  };

  DiscoveryScript(EventLoop& loop, Settings settings, Callbacks callbacks);
  DiscoveryScript(const DiscoveryScript&) = delete;
  DiscoveryScript& operator=(const DiscoveryScript&) = delete;
  ~DiscoveryScript() { end_run(); }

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
  Settings settings_;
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
