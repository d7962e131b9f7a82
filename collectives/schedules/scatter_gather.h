#pragma once

#include <memory>
#include <span>

#include "collectives/schedules/pattern.h"
#include "collectives/schedules/schedule.h"

// The collectives that follow a Pattern: backwards to reduce, and forwards to gather.
namespace roundel::collectives::schedules {

struct PatternPlan {
  Pattern pattern;
  Cut cut{};
  /// For an allreduce by doubling. In so many of the pattern's first rounds, partners swap all that they have
  /// and each adds it up. That takes one message where the way down and back takes two, but a longer one.
  int swapped_rounds = 0;
};

[[nodiscard]] std::unique_ptr<Schedule> allreduce(const Member& member, const PatternPlan& plan,
                                                  const Reduction& reduction, size_t count);

/// `offsets` are by member, as in algorithms.h.
[[nodiscard]] std::unique_ptr<Schedule> reducescatter(const Member& member, const PatternPlan& plan,
                                                      const Reduction& reduction,
                                                      std::span<const size_t> offsets);
[[nodiscard]] std::unique_ptr<Schedule> allgather(const Member& member, const PatternPlan& plan,
                                                  std::span<const size_t> offsets);

}  // namespace roundel::collectives::schedules
