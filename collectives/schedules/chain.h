#pragma once

#include <memory>

#include "collectives/schedules/schedule.h"
#include "collectives/slices.h"

namespace roundel::collectives::schedules {

/// Reduces the members in order, as a single host does: ((0 + 1) + 2) + ... A partial result passes from the
/// first host to the last, and the whole from there on round the ring. The output gets the elements of
/// `kept`.
[[nodiscard]] std::unique_ptr<Schedule> chain(const Member& member, const Cut& cut,
                                              const Reduction& reduction, size_t count, Slice kept);

}  // namespace roundel::collectives::schedules
