#pragma once

#include <memory>

#include "collectives/schedules/schedule.h"

namespace roundel::collectives::schedules {

/// The root gives one stripe of each slab to each of `degree` trees, in which every other host has up to that
/// many children. A host is an inner node of about one tree, so it sends about as much as it receives. Degree
/// 1 is a chain, 2 the double binary tree, and hosts - 1 a scatter followed by a direct allgather.
struct TreePlan {
  int degree = 1;
  Cut cut{};
};

/// The most hops from the root to a host.
[[nodiscard]] int tree_depth(int hosts, int degree);

/// `root` is a member.
[[nodiscard]] std::unique_ptr<Schedule> broadcast(const Member& member, const TreePlan& plan, size_t bytes,
                                                  int root);

}  // namespace roundel::collectives::schedules
