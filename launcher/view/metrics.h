#pragma once

#include <string>

#include "control/event_loop.h"
#include "launcher/view/exposer.h"

namespace roundel::launcher {

/// Serves a job's figures to Prometheus, on threads of its own. Use it on the loop's thread.
class Metrics {
 public:
  /// Loads the module, and listens at "ADDRESS:PORT". Throws Failure.
  explicit Metrics(const std::string& address);
  Metrics(const Metrics&) = delete;
  Metrics& operator=(const Metrics&) = delete;
  ~Metrics() { calls_->close(exposer_); }

  void update(const Figures& figures) { calls_->update(exposer_, &figures); }
  void note_recovery(Duration time) {
    calls_->note_recovery(exposer_, std::chrono::duration<double>(time).count());
  }

 private:
  const ExposerCalls* calls_ = nullptr;
  void* exposer_ = nullptr;
};

}  // namespace roundel::launcher
