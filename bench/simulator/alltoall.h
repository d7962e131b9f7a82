#pragma once

#include <map>
#include <memory>

#include "bench/simulator/contract.h"

namespace roundel::simulator {

/// The schedules of an alltoall, made as algorithms/alltoall.cc makes them. They refer to this object.
class Alltoall {
 public:
  Alltoall(const Layout& layout, const AlltoallPlan& plan, Lengths lengths, int root)
      : layout_(layout), plan_(plan), lengths_(std::move(lengths)), root_(root) {}

  /// Only for a plan of two hops.
  [[nodiscard]] std::unique_ptr<Schedule> announcement(int member);
  [[nodiscard]] std::unique_ptr<Schedule> transfer(int member);

 private:
  [[nodiscard]] BetweenHosts& streams(int member);
  /// Runs the member's part of the announcement on the real numbers.
  void learn_passing_lengths(int member);

  const Layout& layout_;
  AlltoallPlan plan_;
  Lengths lengths_;
  int root_;
  std::map<int, std::vector<uint64_t>> tables_;  ///< By host.
  std::map<int, BetweenHosts> streams_;
};

}  // namespace roundel::simulator
