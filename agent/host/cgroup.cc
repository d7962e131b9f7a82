#include "agent/host/cgroup.h"

#include <algorithm>
#include <charconv>

#include "common/concat.h"
#include "control/descriptors.h"
#include "control/split.h"

namespace roundel::agent {
namespace {

// Version 1 writes "no limit" as a number near 2^63.
constexpr uint64_t kNoMemoryLimit = uint64_t{1} << 62;

/// Nothing for "max" and "-1", which mean that there is no limit.
std::optional<uint64_t> leading_number(std::string_view text) {
  uint64_t number = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), number).ec != std::errc()) return std::nullopt;
  return number;
}

bool lists(const std::string& list, const std::string& item) {
  return concat(',', list, ',').find(concat(',', item, ',')) != std::string::npos;
}

/// mountinfo writes a space as \040.
std::string unescape(std::string path) {
  for (size_t at = 0; (at = path.find('\\', at)) != std::string::npos && at + 4 <= path.size(); ++at) {
    int code = 0;
    std::from_chars(&path[at + 1], &path[at + 4], code, 8);
    path.replace(at, 4, 1, static_cast<char>(code));
  }
  return path;
}

/// Among lines of "number:controllers:path". Version 2 has no controllers there.
std::optional<std::string> group_of(const std::string& controller, const std::string& memberships) {
  for (const std::string& line : split(memberships, '\n')) {
    const size_t first = line.find(':') + 1;
    const size_t second = line.find(':', first);
    if (second != std::string::npos && lists(line.substr(first, second - first), controller)) {
      return line.substr(second + 1);
    }
  }
  return std::nullopt;
}

/// Of some counters in a file of "key number" lines. In version 2, a group whose parent has not passed the
/// controller on is accounted in an ancestor.
uint64_t sum_of(const std::vector<std::string>& folders, const char* file,
                std::initializer_list<std::string_view> keys) {
  for (const std::string& folder : folders) {
    const std::string text = '\n' + read_file(folder + file);
    std::optional<uint64_t> sum;
    for (const std::string_view key : keys) {
      if (const size_t at = text.find(concat('\n', key, ' ')); at != std::string::npos)
        sum = sum.value_or(0) + leading_number(text.substr(at + key.size() + 2)).value_or(0);
    }
    if (sum) return *sum;
  }
  return 0;
}

}  // namespace

Cgroups::Cgroups(const std::string& proc) {
  const std::string memberships = read_file(proc + "/cgroup");
  const std::string mounts = read_file(proc + "/mountinfo");
  cpu_ = find("cpu", memberships, mounts);
  memory_ = find("memory", memberships, mounts);
}

Cgroups::Hierarchy Cgroups::find(const std::string& controller, const std::string& memberships,
                                 const std::string& mounts) {
  std::optional<std::string> group = group_of(controller, memberships);
  Hierarchy hierarchy{.unified = !group};
  if (!group) group = group_of("", memberships);
  if (!group) return hierarchy;
  for (const std::string& line : split(mounts, '\n')) {
    // "id parent device root mount-point ... - type source options"
    if (line.find(hierarchy.unified ? " - cgroup2 " : " - cgroup ") == std::string::npos) continue;
    const std::vector<std::string> fields = split(line, ' ');
    if (fields.size() < 5 || (!hierarchy.unified && !lists(fields.back(), controller))) continue;
    // A container is often given only its own part of the hierarchy.
    const std::string root = fields[3] == "/" ? "" : unescape(fields[3]);
    if (!concat(*group, '/').starts_with(root + '/')) continue;
    hierarchy.folders = {unescape(fields[4])};
    for (const std::string& name : split(group->substr(root.size()), '/')) {
      hierarchy.folders.push_back(concat(hierarchy.folders.back(), '/', name));
    }
    std::reverse(hierarchy.folders.begin(), hierarchy.folders.end());
  }
  return hierarchy;
}

std::vector<Cgroups::Quota> Cgroups::cpu_quotas() const {
  std::vector<Quota> quotas;
  for (const std::string& folder : cpu_.folders) {
    const std::string text = read_file(folder + (cpu_.unified ? "/cpu.max" : "/cpu.cfs_quota_us"));
    const std::optional<uint64_t> time = leading_number(text);
    if (!time) continue;
    const uint64_t period = leading_number(cpu_.unified ? text.substr(text.find(' ') + 1)
                                                        : read_file(folder + "/cpu.cfs_period_us"))
                                .value_or(0);
    if (period > 0) quotas.push_back({folder, static_cast<double>(*time) / static_cast<double>(period)});
  }
  return quotas;
}

std::optional<uint64_t> Cgroups::memory_limit() const {
  uint64_t lowest = kNoMemoryLimit;
  for (const std::string& folder : memory_.folders) {
    const std::string text = read_file(folder + (memory_.unified ? "/memory.max" : "/memory.limit_in_bytes"));
    lowest = std::min(lowest, leading_number(text).value_or(kNoMemoryLimit));
  }
  return lowest < kNoMemoryLimit ? std::optional(lowest) : std::nullopt;
}

uint64_t Cgroups::memory_held() const {
  return memory_.unified ? sum_of(memory_.folders, "/memory.stat", {"anon", "shmem"})
                         : sum_of(memory_.folders, "/memory.stat", {"total_rss", "total_shmem"});
}

uint64_t Cgroups::memory_kills() const {
  return sum_of(memory_.folders, memory_.unified ? "/memory.events" : "/memory.oom_control", {"oom_kill"});
}

}  // namespace roundel::agent
