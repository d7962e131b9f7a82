#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace roundel::agent {

/// What this process's control groups allow and record, in version 1, version 2 or a mix. Its children start
/// in the same groups. Whatever cannot be read counts as absent.
class Cgroups {
 public:
  struct Quota {
    std::string folder;  ///< Of the group that sets it.
    double cores = 0;
  };

  /// `proc` is the folder with the process's `cgroup` and `mountinfo` files.
  explicit Cgroups(const std::string& proc = "/proc/self");

  /// Of the group and its ancestors, each of which binds.
  [[nodiscard]] std::vector<Quota> cpu_quotas() const;

  /// The lowest among the group and its ancestors, in bytes.
  [[nodiscard]] std::optional<uint64_t> memory_limit() const;

  /// What the group uses that the kernel cannot take back without swap, in bytes.
  [[nodiscard]] uint64_t memory_held() const;

  /// How many of the group's processes the kernel has ever killed for lack of memory.
  [[nodiscard]] uint64_t memory_kills() const;

 private:
  struct Hierarchy {
    std::vector<std::string> folders;  ///< Our own group, then its ancestors as far as they are mounted.
    bool unified = false;              ///< Version 2.
  };

  [[nodiscard]] static Hierarchy find(const std::string& controller, const std::string& memberships,
                                      const std::string& mounts);

  Hierarchy cpu_;
  Hierarchy memory_;
};

}  // namespace roundel::agent
