#include "launcher/status/stalls/inspector.h"

#include <algorithm>
#include <utility>

namespace roundel::launcher {
namespace {

// As long as workers wait before they speak up.
constexpr Duration kLongWait{900};
constexpr Duration kTimeToAnswer{2'000};

Duration longest(const std::map<uint32_t, Time>& since, Time now) {
  Time first = now;
  for (const auto& [rank, time] : since) first = std::min(first, time);
  return std::chrono::duration_cast<Duration>(now - first);
}

bool exceeds(Duration waited, std::optional<Duration> limit) { return limit && waited >= *limit; }

}  // namespace

StallInspector::StallInspector(const std::vector<Host>& hosts, StallSettings settings)
    : settings_(std::move(settings)) {
  for (const Host& host : hosts) hosts_.insert(hosts_.end(), host.slots, host.name);
}

void StallInspector::reset() {
  waiting_.clear();
  asked_at_.reset();
  destroyers_.clear();
  next_finding_check_.reset();
  suspicion_.reset();
}

void StallInspector::hear(uint32_t rank, const wire::Activity& activity, Time now) {
  if (rank >= hosts_.size()) return;
  if (activity.inquiry() != 0) {
    if (asked_at_ && activity.inquiry() == inquiries_) answers_[rank] = activity;
    return;
  }
  Duration age{};
  bool has_timed_out = false;
  destroyers_.erase(rank);
  if (activity.lingers()) destroyers_.insert(rank);
  for (const wire::Activity::Set& set : activity.sets()) {
    if (set.destroyed()) destroyers_.insert(rank);
    has_timed_out = has_timed_out || std::ranges::any_of(set.oldest(), &wire::Activity::Wait::timed_out);
    if (set.oldest_size() != 0) age = std::max(age, Duration(set.oldest(0).milliseconds()));
  }
  waiting_.erase(rank);
  if (age >= kLongWait) waiting_[rank] = now - age;
  deadlock_examined_ = false;
  if (has_timed_out || (!destroyers_.empty() && !waiting_.empty() && !suspicion_)) next_finding_check_ = now;
}

bool StallInspector::is_due(Duration waited, Time now) const {
  return (exceeds(waited, settings_.warn_after) && now >= quiet_until_) ||
         ((exceeds(waited, settings_.hang_timeout) || exceeds(waited, drain_deadline_)) &&
          now >= next_deadline_check_);
}

StallInspector::Step StallInspector::step(Time now) {
  if (!is_busy()) return {};
  if (asked_at_) {
    const bool complete = std::find(answers_.begin(), answers_.end(), std::nullopt) == answers_.end();
    return complete || now - *asked_at_ >= kTimeToAnswer ? judge_answers(now) : Step{};
  }
  const bool all_wait = waiting_.size() == hosts_.size();
  if (next_finding_check_ && now >= *next_finding_check_) {
    next_finding_check_.reset();
  } else if (!is_due(longest(waiting_, now), now) && (!all_wait || deadlock_examined_)) {
    return {};
  }
  asked_at_ = now;
  answers_.assign(hosts_.size(), std::nullopt);
  return {.inquiry = ++inquiries_};
}

// A rank may finish its part and destroy the group a moment before the others finish theirs, so that takes a
// second look.
std::optional<StallReport::Finding> StallInspector::confirm(std::optional<StallReport::Finding> finding,
                                                            Time now) {
  const bool is_same = finding && suspicion_ && suspicion_->key == finding->key;
  if (finding && (finding->has_timed_out || (is_same && !next_finding_check_))) return finding;
  if (finding && !is_same) next_finding_check_ = now + kTimeToAnswer;
  suspicion_ = std::move(finding);
  return std::nullopt;
}

StallInspector::Step StallInspector::judge_answers(Time now) {
  using Kind = event::Stalled::Kind;
  const Time asked_at = *std::exchange(asked_at_, std::nullopt);
  const StallReport stall(hosts_, answers_, settings_.times_joins);
  const Duration waited = stall.longest_wait();
  const auto stalled = [&](Kind kind) { return event::Stalled{kind, {}, stall.summary(), stall.culprits()}; };
  if (exceeds(waited, settings_.hang_timeout) &&
      (waited >= settings_.link_patience || !stall.culprits().empty())) {
    Step step{0, stall.describe_stall(std::min(waited, settings_.hang_timeout.value_or(waited)), true),
              stall.culprits(), stalled(Kind::kHang)};
    reset();
    return step;
  }
  if (auto finding = confirm(stall.finding(), now)) {
    Step step{.report = stall.describe_stall({}, false),
              .culprits = stall.culprits(),
              .finding = std::move(finding)};
    reset();
    return step;
  }
  next_deadline_check_ = now + kTimeToAnswer;
  const bool newly_all_wait = waiting_.size() == hosts_.size() && !std::exchange(deadlock_examined_, true);
  if (newly_all_wait && stall.is_deadlock())
    return {.report = settings_.warn_after ? stall.describe_deadlock() : "", .stalled = {{Kind::kDeadlock}}};
  Step step;
  if (exceeds(waited, drain_deadline_)) step.stalled = stalled(Kind::kOverdue);
  const std::optional<Duration> period = settings_.warn_after;
  if (asked_at < quiet_until_ || !period) return step;
  // The wait that prompted the inquiry may have been a join, so the next is due when the oldest other one is.
  quiet_until_ = asked_at + *period - (waited >= *period ? Duration() : waited);
  if (waited < *period) return step;
  step.report = stall.describe_stall(*period, false) + settings_.advice;
  step.culprits = stall.culprits();
  return step;
}

}  // namespace roundel::launcher
