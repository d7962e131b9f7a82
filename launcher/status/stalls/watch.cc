#include "launcher/status/stalls/watch.h"

#include "control/log.h"

namespace roundel::launcher {
namespace {

constexpr Duration kInterval{250};

}  // namespace

StallWatch::StallWatch(EventLoop& loop, const std::vector<Host>& hosts, const StallSettings& settings,
                       Callbacks callbacks)
    : settings_(settings), inspector_(hosts, settings), callbacks_(std::move(callbacks)), timer_(loop) {}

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
  const bool is_hang = step.stalled && step.stalled->kind == event::Stalled::Kind::kHang;
  if (!step.report.empty()) log(step.report, is_hang ? LogLevel::kError : LogLevel::kWarning);
  if (!step.culprits.empty()) callbacks_.show_stacks(step.culprits);
  if (step.finding) callbacks_.tell_all(*step.finding);
  if (step.stalled) callbacks_.on_stalled(*step.stalled);
  schedule();
}

}  // namespace roundel::launcher
