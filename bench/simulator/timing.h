#pragma once

#include "bench/simulator/steps.h"

namespace roundel::simulator {

/// What is simulated. It is apart from the planner's Machine, which jobs assume wherever they run. Times are
/// in seconds, and bandwidths in bytes a second.
struct Cluster {
  double latency = 25e-6;         ///< From one host's link to another's.
  double bandwidth = 3.125e9;     ///< Of a host's link, each way.
  double overhead = 3e-6;         ///< A core's time for sending a message, or for receiving one.
  double socket_bandwidth = 5e9;  ///< Of a core that writes to a socket, or reads from one.
  double copy_bandwidth = 10e9;   ///< Of a core that copies or adds, by the bytes that it reads.
  double barrier = 0.5e-6;        ///< From the last member's arrival until all know of it.
  int cores = 0;                  ///< That ranks are bound to in turn. With 0, each has its own.

  /// Of a short message.
  [[nodiscard]] double one_way() const { return latency + 2 * overhead; }
};

/// The part of a collective that is simulated.
struct Scope {
  size_t slabs = 0;  ///< The first so many, or with 0 all.
  /// The first host alone, for schedules in which all hosts do alike: it receives what it sends.
  bool is_one_host = false;
};

/// Simulates the Interpreter by discrete events, and returns when the last member is done. Each message has
/// `header` bytes more than its steps; with none, a step for no bytes sends nothing.
///
/// A member's core takes its steps in order. It writes a message to the socket in segments, each of which
/// then queues for its host's link, takes the latency, and queues for the link of the receiver's host. A
/// member reads segments only while it waits, and only for rounds that it has begun. Sockets never fill up,
/// and the switches between the links never block.
[[nodiscard]] double simulate(const Cluster& cluster, const Layout& layout, const Schedules& schedules,
                              const Scope& scope = {}, size_t header = 0);

/// About how many rounds and segments one slab has on one host.
[[nodiscard]] size_t effort_of_slab(const Layout& layout, const Schedules& schedules);

}  // namespace roundel::simulator
