#pragma once

#include <functional>
#include <string>
#include <vector>

#include "launcher/status/stalls/inspector.h"

namespace roundel::launcher {

/// Runs a StallInspector on the loop for as long as somebody waits, and logs its reports.
class StallWatch {
 public:
  struct Callbacks {
    std::function<void(uint64_t inquiry)> ask_all;
    std::function<void(const std::vector<uint32_t>& ranks)> show_stacks;
    std::function<void(event::Stalled)> on_stalled;
    std::function<void(const StallReport::Finding&)> tell_all;
  };

  StallWatch(EventLoop& loop, const std::vector<Host>& hosts, const StallSettings& settings,
             Callbacks callbacks);

  /// Forgets all waits, since the ranks are now on these hosts.
  void set_hosts(const std::vector<Host>& hosts) { inspector_ = StallInspector(hosts, settings_); }
  void set_settings(const StallSettings& settings) { inspector_.set_settings(settings_ = settings); }
  void reset() { inspector_.reset(); }
  void set_drain_deadline(std::optional<Duration> deadline) { inspector_.set_drain_deadline(deadline); }
  void hear(uint32_t rank, const wire::Activity& activity);

  /// While workers are being stopped, waits are to be expected.
  void pause();
  void resume() { paused_ = false; }

 private:
  void schedule();
  void inspect();

  StallSettings settings_;
  StallInspector inspector_;
  Callbacks callbacks_;
  Timer timer_;
  bool paused_ = false;
};

}  // namespace roundel::launcher
