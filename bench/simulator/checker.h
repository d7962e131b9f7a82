#pragma once

#include "bench/simulator/contract.h"
#include "bench/simulator/links.h"
#include "bench/simulator/value.h"

namespace roundel::simulator {

/// Runs schedules on Values in place of numbers.
///
/// All members take each round of the RoundOrder together. That one order of events stands for all: a step
/// whose effect could depend on the order is a fault. And since a member then waits only for what all others
/// do in earlier turns, schedules that pass cannot deadlock.
class Checker {
 public:
  /// What the schedules needed.
  struct Usage {
    size_t private_bytes = 0;  ///< Of the member with most, for its whole window.
    size_t shared_bytes = 0;   ///< The same of a host.
    size_t sent_bytes = 0;     ///< By all members.
  };

  explicit Checker(const Layout& layout) : layout_(layout), links_(layout) {}

  /// Throws Fault, which names the member, the slab and the round.
  Usage check(const Schedules& schedules, const Contract& contract);

  /// Of all that it has checked.
  [[nodiscard]] const Links& links() const { return links_; }

 private:
  const Layout& layout_;
  Links links_;
};

}  // namespace roundel::simulator
