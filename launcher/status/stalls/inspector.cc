#include "launcher/status/stalls/inspector.h"

#include <algorithm>
#include <charconv>
#include <utility>

#include "common/ranks.h"
#include "control/log.h"
#include "launcher/status/stalls/stall_report.h"
#include "launcher/text/values.h"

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

uint32_t read_setting(const std::vector<std::string>& exports, const std::string& name, uint32_t fallback) {
  std::string text = variable(name.c_str());
  for (const std::string& entry : exports) {
    if (entry.starts_with(name + '=')) text = entry.substr(name.size() + 1);
  }
  if (text.empty()) return fallback;
  uint32_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error == std::errc() && end == text.data() + text.size()) return value;
  refuse(name, " must be a whole number, such as ", fallback);
}

}  // namespace

StallSettings StallSettings::from(const std::vector<std::string>& exports) {
  StallSettings settings;
  settings.enabled = read_setting(exports, "HOROVOD_STALL_CHECK_DISABLE", 0) == 0;
  settings.warn_after = std::chrono::seconds(
      read_setting(exports, "HOROVOD_STALL_CHECK_TIME_SECONDS", settings.warn_after.count()));
  settings.stop_after = std::chrono::seconds(read_setting(exports, "HOROVOD_STALL_SHUTDOWN_TIME_SECONDS", 0));
  if (settings.stop_after.count() != 0 && settings.stop_after < settings.warn_after) {
    log(concat("the stall shutdown time of ", settings.stop_after.count(),
               " s is ignored, since it is below the warning time of ", settings.warn_after.count(),
               " s; lower that with --stall-check-warning-time-seconds"),
        LogLevel::kWarning);
    settings.stop_after = {};
  }
  return settings;
}

StallInspector::StallInspector(const std::vector<Host>& hosts, StallSettings settings) : settings_(settings) {
  settings_.warn_after = std::max(settings_.warn_after, std::chrono::seconds(1));
  for (const Host& host : hosts) hosts_.insert(hosts_.end(), host.slots, host.name);
}

void StallInspector::set_at_rendezvous(uint32_t rank, bool is_there, Time now) {
  if (is_there) {
    at_rendezvous_.try_emplace(rank, now);
  } else {
    at_rendezvous_.erase(rank);
  }
}

void StallInspector::reset() {
  at_rendezvous_.clear();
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
  if (!at_rendezvous_.empty()) return judge_init(now);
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
  const Duration waited = longest(at_rendezvous_, now);
  std::vector<int> missing;
  for (uint32_t rank = 0; is_due(waited, now) && rank < hosts_.size(); ++rank) {
    if (!at_rendezvous_.contains(rank)) missing.push_back(static_cast<int>(rank));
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
