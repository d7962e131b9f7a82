#pragma once

#include "collectives/schedules/alltoall.h"
#include "collectives/schedules/scatter_gather.h"
#include "collectives/schedules/trees.h"

// Estimates of a plan's time, in seconds: LogGP, with a term for copies in memory.
namespace roundel::collectives::schedules {

/// The defaults are Linux's TCP on Ethernet of 25 Gbit/s in a data centre. Jobs use them on every network: a
/// plan fixes the order of a sum, so one that followed measurements would round differently from run to run.
struct Machine {
  double latency = 25e-6;         ///< Of a short message, apart from the overhead at each end.
  double overhead = 3e-6;         ///< A core's time for sending a message, or for receiving one.
  double bandwidth = 3.125e9;     ///< Of a host's link, in bytes a second each way.
  double socket_bandwidth = 5e9;  ///< Of one core that writes to sockets, or reads from them.
  double copy_bandwidth = 10e9;   ///< Of one core that copies or adds, by the bytes that it reads.
};

/// The sizes of a collective that follows a Pattern.
struct Workload {
  size_t bytes;
  size_t longest;  ///< Of one host's block.
  int widening;    ///< The working type's size over the tensor's.
  bool reduces;
  bool gathers;

  auto operator<=>(const Workload&) const = default;
};

struct Estimate {
  double seconds = 0;
  size_t longest_message = 0;
  size_t private_bytes = 0;  ///< For each slab, as is the next.
  size_t shared_bytes = 0;
};

[[nodiscard]] Estimate estimate(const Machine& machine, const Layout& layout, const Workload& work,
                                const PatternPlan& plan);
[[nodiscard]] Estimate estimate_broadcast(const Machine& machine, const Layout& layout, size_t bytes,
                                          const TreePlan& plan);
/// With `longest` bytes between every two members.
[[nodiscard]] double estimate_alltoall(const Machine& machine, const Layout& layout, size_t longest,
                                       const AlltoallPlan& plan);
/// Group::exchange(), with an inline payload to reduce.
[[nodiscard]] double estimate_exchange(const Machine& machine, const Layout& layout, int rounds,
                                       size_t bytes);

}  // namespace roundel::collectives::schedules
