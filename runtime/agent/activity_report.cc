#include "runtime/agent/activity_report.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace roundel::runtime {
namespace {

constexpr std::chrono::milliseconds kLongWait{900};
// Over all sets, so that the message stays well below the limit of a frame.
constexpr size_t kMostNumbers = 250'000;

template <class T>
pb_size_t count_of(const std::vector<T>& values, size_t& budget) {
  const size_t count = std::min<size_t>({values.size(), budget, PB_SIZE_MAX});
  budget -= count;
  return static_cast<pb_size_t>(count);
}

}  // namespace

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

void ActivityReporter::look() {
  Activity activity = observe();
  Clock::time_point oldest = Clock::time_point::max();
  for (const Activity::Set& set : activity.sets) oldest = std::min(oldest, set.oldest.front().since);
  if (oldest > Clock::now() - kLongWait) oldest = {};
  if (oldest == reported_) return;
  reported_ = oldest;
  report(std::move(activity), 0);
}

void ActivityReporter::report(Activity activity, uint64_t inquiry) {
  const auto age = [now = Clock::now()](Clock::time_point since) -> uint64_t {
    return std::chrono::duration_cast<std::chrono::milliseconds>(now - since).count();
  };
  std::vector<std::vector<roundel_wire_Activity_Wait>> waits(activity.sets.size());
  std::vector<roundel_wire_Activity_Set> sets(activity.sets.size());
  size_t budget = kMostNumbers;
  for (size_t i = 0; i < sets.size(); ++i) {
    Activity::Set& set = activity.sets[i];
    for (Activity::Wait& wait : set.oldest)
      waits[i].push_back({wait.key, wait.title.data(), age(wait.since)});
    sets[i] = {set.id,
               count_of(set.ranks, budget),
               set.ranks.data(),
               set.joined,
               count_of(set.keys, budget),
               set.keys.data(),
               static_cast<pb_size_t>(waits[i].size()),
               waits[i].data()};
  }
  send_(
      {inquiry, static_cast<pb_size_t>(sets.size()), sets.data(), activity.last_finished.data(),
       activity.last_finished.empty() ? 0 : age(activity.last_finished_at),
       static_cast<float>(recent_seconds_ > 0 ? std::min(recent_blocked_seconds_ / recent_seconds_, 1.0) : 0),
       bytes_, activity.commit});
}

}  // namespace roundel::runtime
