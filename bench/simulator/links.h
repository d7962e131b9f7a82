#pragma once

#include <map>
#include <span>
#include <vector>

#include "bench/simulator/steps.h"

namespace roundel::simulator {

/// The links that the schedules of one group have asked for.
class Links {
 public:
  using Peers = std::vector<std::vector<int>>;  ///< By member, sorted.

  explicit Links(const Layout& layout) : layout_(layout) {}

  /// `schedules` is by member. Throws Fault if a link is one-sided or within a host, or if their LinkSet has
  /// named other links before.
  const Peers& add(std::span<const std::unique_ptr<Schedule>> schedules);

  /// The most that any one member has.
  [[nodiscard]] size_t most() const;

 private:
  const Layout& layout_;
  std::map<LinkSet, Peers> sets_;
};

}  // namespace roundel::simulator
