#include "runtime/agent/activity_report.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <utility>

#include "common/concat.h"
#include "runtime/support/environment.h"
#include "runtime/support/printable.h"

namespace roundel::runtime {
namespace {

constexpr std::chrono::milliseconds kLongWait{900};
constexpr std::chrono::seconds kTimeForFinding{5};
// Over all sets, so that the message stays well below the limit of a frame.
constexpr size_t kMostNumbers = 250'000;

template <class T>
size_t count_of(const std::vector<T>& values, size_t& budget) {
  const size_t count = std::min(values.size(), budget);
  budget -= count;
  return count;
}

}  // namespace

ActivityReporter::ActivityReporter(Observe observe, std::vector<std::string> variables,
                                   std::function<void(Roundel__Wire__Activity&)> send)
    : observe_(std::move(observe)), variables_(std::move(variables)), send_(std::move(send)) {
  if (!variables_.empty()) report({}, 0);
}

std::vector<std::string> ActivityReporter::read_variables() {
  constexpr size_t kMostValueBytes = 64;
  std::vector<std::string> entries;
  for (const char* name : {"HOROVOD_STALL_CHECK_DISABLE", "HOROVOD_STALL_CHECK_TIME_SECONDS",
                           "HOROVOD_STALL_SHUTDOWN_TIME_SECONDS"}) {
    if (const std::string text = variable(name); !text.empty())
      entries.push_back(concat(name, '=', printable(text, kMostValueBytes)));
  }
  return entries;
}

Activity ActivityReporter::observe() {
  using Seconds = std::chrono::duration<double>;
  constexpr double kMemorySeconds = 10;
  Activity activity = observe_();
  const Clock::time_point now = Clock::now();
  const double passed = Seconds(now - std::exchange(observed_at_, now)).count();
  const double blocked = Seconds(activity.blocked - std::exchange(blocked_, activity.blocked)).count();
  const double weight = std::exp(-passed / kMemorySeconds);
  recent_seconds_ = recent_seconds_ * weight + passed;
  // The totals fall when a set is removed.
  recent_blocked_seconds_ = recent_blocked_seconds_ * weight + std::max(blocked, 0.0);
  bytes_ += activity.bytes - std::min(activity.bytes, std::exchange(bytes_of_sets_, activity.bytes));
  return activity;
}

std::string ActivityReporter::look() {
  Activity activity = observe();
  const Clock::time_point now = Clock::now();
  Clock::time_point oldest = Clock::time_point::max();
  std::string timed_out;
  bool has_destroyed = activity.lingers;
  for (const Activity::Set& set : activity.sets) {
    has_destroyed = has_destroyed || set.destroyed;
    for (const Activity::Wait& wait : set.oldest) {
      oldest = std::min(oldest, wait.since);
      if (timed_out.empty() && wait.has_timed_out()) timed_out = wait.title;
    }
  }
  if (oldest > now - kLongWait) oldest = {};
  const bool has_just_timed_out = !timed_out.empty() && timed_out_at_ == Clock::time_point();
  if (timed_out.empty() || has_just_timed_out) timed_out_at_ = has_just_timed_out ? now : Clock::time_point();
  if (oldest != reported_ || has_destroyed != reported_destruction_ || has_just_timed_out)
    report(std::move(activity), 0);
  reported_ = oldest;
  reported_destruction_ = has_destroyed;
  return now - timed_out_at_ > kTimeForFinding ? timed_out : "";
}

void ActivityReporter::report(Activity activity, uint64_t inquiry) {
  const auto age = [now = Clock::now()](Clock::time_point since) -> uint64_t {
    return std::chrono::duration_cast<std::chrono::milliseconds>(now - since).count();
  };
  // The message points into these.
  std::deque<Roundel__Wire__Activity__Wait> waits;
  std::deque<std::vector<Roundel__Wire__Activity__Wait*>> wait_lists;
  std::deque<Roundel__Wire__Activity__Set> sets;
  std::vector<Roundel__Wire__Activity__Set*> set_list;
  size_t budget = kMostNumbers;
  for (Activity::Set& set : activity.sets) {
    auto& oldest = wait_lists.emplace_back();
    for (Activity::Wait& wait : set.oldest) {
      auto& entry = waits.emplace_back(Roundel__Wire__Activity__Wait ROUNDEL__WIRE__ACTIVITY__WAIT__INIT);
      entry.key = wait.key;
      entry.title = wait.title.data();
      entry.milliseconds = age(wait.since);
      entry.timed_out = wait.has_timed_out();
      entry.peer_plus_one = wait.peer + 1;
      oldest.push_back(&entry);
    }
    auto& entry = sets.emplace_back(Roundel__Wire__Activity__Set ROUNDEL__WIRE__ACTIVITY__SET__INIT);
    entry.id = set.id;
    entry.n_ranks = count_of(set.ranks, budget);
    entry.ranks = set.ranks.data();
    entry.joined = set.joined;
    entry.destroyed = set.destroyed;
    entry.n_keys = count_of(set.keys, budget);
    entry.keys = set.keys.data();
    entry.n_oldest = oldest.size();
    entry.oldest = oldest.data();
    set_list.push_back(&entry);
  }
  std::vector<char*> variables;
  variables.reserve(variables_.size());
  for (std::string& entry : variables_) variables.push_back(entry.data());
  Roundel__Wire__Activity message = ROUNDEL__WIRE__ACTIVITY__INIT;
  message.n_variables = variables.size();
  message.variables = variables.data();
  message.inquiry = inquiry;
  message.n_sets = set_list.size();
  message.sets = set_list.data();
  message.last_finished = activity.last_finished.data();
  message.milliseconds_since_last = activity.last_finished.empty() ? 0 : age(activity.last_finished_at);
  message.waiting_share =
      static_cast<float>(recent_seconds_ > 0 ? std::min(recent_blocked_seconds_ / recent_seconds_, 1.0) : 0);
  message.lingers = activity.lingers;
  message.bytes = bytes_;
  message.commit = activity.commit;
  message.steps_per_second = activity.steps_per_second;
  send_(message);
}

}  // namespace roundel::runtime
