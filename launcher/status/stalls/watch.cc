#include "launcher/status/stalls/watch.h"

#include "control/log.h"

namespace roundel::launcher {
namespace {

constexpr Duration kInterval{250};

}  // namespace

StallWatch::StallWatch(EventLoop& loop, const std::vector<Host>& hosts, StallSettings settings,
                       Callbacks callbacks)
    : settings_(settings), inspector_(hosts, settings), callbacks_(std::move(callbacks)), timer_(loop) {}

void StallWatch::set_at_rendezvous(uint32_t rank, bool is_there) {
  inspector_.set_at_rendezvous(rank, is_there, steady_now());
  schedule();
}

void StallWatch::hear(uint32_t rank, const wire::Activity& activity) {
  inspector_.hear(rank, activity, steady_now());
  schedule();
}

void StallWatch::pause() {
  paused_ = true;
  timer_.cancel();
  inspector_.reset();
}

void StallWatch::schedule() {
  if (inspector_.is_busy() && !paused_ && !timer_.pending()) timer_.start(kInterval, [this] { inspect(); });
}

void StallWatch::inspect() {
  const StallInspector::Step step = inspector_.step(steady_now());
  if (step.inquiry != 0) callbacks_.ask_all(step.inquiry);
  if (!step.report.empty()) log(step.report, step.fatal.empty() ? LogLevel::kWarning : LogLevel::kError);
  if (!step.fatal.empty()) callbacks_.on_fatal(step.fatal + ", which is the stall shutdown time");
  schedule();
}

}  // namespace roundel::launcher
