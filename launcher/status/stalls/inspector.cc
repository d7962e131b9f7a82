#include "launcher/status/stalls/inspector.h"

#include <algorithm>
#include <utility>

#include "common/concat.h"
#include "common/ranks.h"
#include "launcher/status/stalls/stall_report.h"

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

}  // namespace

StallInspector::StallInspector(const std::vector<Host>& hosts, StallSettings settings) : settings_(settings) {
  settings_.warn_after = std::max(settings_.warn_after, std::chrono::seconds(1));
  for (const Host& host : hosts) hosts_.insert(hosts_.end(), host.slots, host.name);
}

void StallInspector::set_joining(uint32_t rank, bool joining, Time now) {
  if (joining) {
    joining_.try_emplace(rank, now);
  } else {
    joining_.erase(rank);
  }
}

void StallInspector::reset() {
  joining_.clear();
  waiting_.clear();
  asked_at_.reset();
}

void StallInspector::hear(uint32_t rank, const wire::Activity& activity, Time now) {
  if (rank >= hosts_.size()) return;
  if (activity.inquiry() != 0) {
    if (asked_at_ && activity.inquiry() == inquiries_) answers_[rank] = activity;
    return;
  }
  Duration age{};
  for (const wire::Activity::Set& set : activity.sets()) {
    if (set.oldest_size() != 0) age = std::max(age, Duration(set.oldest(0).milliseconds()));
  }
  waiting_.erase(rank);
  if (age >= kLongWait) waiting_[rank] = now - age;
  deadlock_examined_ = false;
}

bool StallInspector::is_fatal(Duration waited) const {
  return settings_.stop_after.count() != 0 && waited >= settings_.stop_after;
}

bool StallInspector::is_due(Duration waited, Time now) const {
  return (waited >= settings_.warn_after && now >= quiet_until_) ||
         (is_fatal(waited) && now >= next_fatal_check_);
}

StallInspector::Step StallInspector::step(Time now) {
  if (!is_busy()) return {};
  if (!joining_.empty()) return judge_init(now);
  if (asked_at_) {
    const bool complete = std::find(answers_.begin(), answers_.end(), std::nullopt) == answers_.end();
    return complete || now - *asked_at_ >= kTimeToAnswer ? judge_answers(now) : Step{};
  }
  const bool all_wait = waiting_.size() == hosts_.size();
  if (!is_due(longest(waiting_, now), now) && (!all_wait || deadlock_examined_)) return {};
  asked_at_ = now;
  answers_.assign(hosts_.size(), std::nullopt);
  return {.inquiry = ++inquiries_};
}

StallInspector::Step StallInspector::judge_answers(Time now) {
  const Time asked_at = *std::exchange(asked_at_, std::nullopt);
  const StallReport stall(hosts_, answers_);
  const Duration waited = stall.longest_wait();
  if (is_fatal(waited)) {
    Step step{.report = stall.describe_stall(settings_.stop_after, true), .fatal = stall.summary()};
    reset();
    return step;
  }
  next_fatal_check_ = now + kTimeToAnswer;
  const bool newly_all_wait = waiting_.size() == hosts_.size() && !std::exchange(deadlock_examined_, true);
  if (newly_all_wait && stall.is_deadlock()) return {.report = stall.describe_deadlock()};
  if (asked_at < quiet_until_) return {};
  // The wait that prompted the inquiry may have been a join, so the next is due when the oldest other one is.
  const bool stalled = waited >= settings_.warn_after;
  quiet_until_ = asked_at + settings_.warn_after - (stalled ? Duration() : waited);
  return {.report = stalled ? stall.describe_stall(settings_.warn_after, false) : ""};
}

StallInspector::Step StallInspector::judge_init(Time now) {
  const Duration waited = longest(joining_, now);
  std::vector<int> missing;
  for (uint32_t rank = 0; is_due(waited, now) && rank < hosts_.size(); ++rank) {
    if (!joining_.contains(rank)) missing.push_back(static_cast<int>(rank));
  }
  if (missing.empty()) return {};
  quiet_until_ = now + settings_.warn_after;
  const std::string summary =
      concat("init has waited ", waited.count() / 1000, " s for ", list_ranks(missing),
             missing.size() == 1 ? " on " + hosts_[missing[0]] : "", " to call it too");
  if (!is_fatal(waited)) return {.report = summary};
  reset();
  return {.fatal = summary};
}

}  // namespace roundel::launcher
