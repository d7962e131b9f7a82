#include "agent/host/memory_kills.h"

#include <algorithm>
#include <csignal>
#include <utility>

#include "common/concat.h"

namespace roundel::agent {
namespace {

constexpr Duration kSamplePeriod{1'000};
// A victim takes seconds to give back hundreds of gigabytes, and a parent to notice that its child is gone.
constexpr Duration kRecent{10'000};

}  // namespace

MemoryKills::MemoryKills(EventLoop& loop, const Cgroups& cgroups,
                         std::function<void(const std::string&)> warn)
    : cgroups_(cgroups),
      warn_(cgroups.memory_limit() ? std::move(warn) : nullptr),
      count_(cgroups.memory_kills()),
      next_sample_(loop) {
  next_sample_.start(kSamplePeriod, [this] { sample(); });
}

std::optional<std::string> MemoryKills::explain(const Exit& exit) {
  if (exit.status() == 0) return std::nullopt;
  sample();
  if (!last_kill_ || steady_now() - *last_kill_ > kRecent) return std::nullopt;
  const std::optional<uint64_t> limit = cgroups_.memory_limit();
  return concat(exit.signal == SIGKILL ? "" : " after the kernel killed a process in its cgroup",
                ": out of memory", limit ? concat(" (the cgroup's limit is ", *limit >> 20, " MiB)") : "");
}

void MemoryKills::sample() {
  const uint64_t count = cgroups_.memory_kills();
  if (count > count_) last_kill_ = steady_now();
  count_ = std::max(count, count_);
  if (warn_) warn_if_nearly_full();
  next_sample_.start(kSamplePeriod, [this] { sample(); });
}

void MemoryKills::warn_if_nearly_full() {
  const std::optional<uint64_t> limit = cgroups_.memory_limit();
  const uint64_t held = cgroups_.memory_held();
  if (!limit || held < *limit / 10 * 9) return;
  std::exchange(warn_,
                nullptr)(concat(" is running out of memory: it holds ", held >> 20, " of the ", *limit >> 20,
                                " MiB that its cgroup allows, beyond which the kernel kills"));
}

}  // namespace roundel::agent
