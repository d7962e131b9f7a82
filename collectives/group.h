#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <string>

#include "collectives/inline_payload.h"
#include "collectives/layout.h"
#include "collectives/provider.h"
#include "collectives/wait/alarm.h"

namespace roundel::collectives {

namespace schedules {
class Planner;
class Schedule;
}  // namespace schedules
namespace shm {
class LocalGroup;
}

/// A group of ranks and its transports: shared memory within a host, TCP between hosts. Each process set has
/// one.
///
/// Every member must make the same calls (exchange(), and those of algorithms/algorithms.h) in the same
/// order, from one thread at a time. Any of them may throw Interrupted.
class Group {
 public:
  /// `label` is the same on all members, and differs from that of every other group of the provider.
  Group(Layout layout, const std::string& label, Provider& provider, Alarm& alarm, bool crowded);
  Group(const Group&) = delete;
  Group& operator=(const Group&) = delete;
  ~Group();

  /// A barrier that also compares a hash. Returns once every member has called it, with whether all digests
  /// were equal; only then is the payload's output written. Its messages depend on the layout alone, so it is
  /// safe however the members disagree.
  bool exchange(uint64_t digest, const InlinePayload& inlined = {});
  /// By member, after an exchange of kGather and until the group's next use. Each is aligned as its own input
  /// is, or to 8 bytes.
  [[nodiscard]] std::span<const std::span<const std::byte>> gathered() const;

  /// The most input bytes of an inline payload, and of one to gather. The same on all members.
  [[nodiscard]] size_t inline_limit() const { return inline_limit_; }
  [[nodiscard]] size_t gather_limit() const { return gather_limit_; }

  /// From now on a reduction's bits depend on the members' values alone: they are those of ((0 + 1) + 2) +
  /// ...
  void make_reproducible() { is_reproducible_ = true; }
  [[nodiscard]] bool is_reproducible() const { return is_reproducible_; }

  /// Waits until another member has begun the next exchange, or `has_work` is set. Call wake() after setting
  /// it.
  void await_exchange(const std::atomic<bool>& has_work);
  /// Any thread.
  void wake();

  /// These two are for a group with several hosts. A schedule's links are made when it is the first to need
  /// them.
  [[nodiscard]] schedules::Planner& planner();
  void run(const schedules::Schedule& schedule, const std::byte* input, std::byte* output);

  /// Interrupts the members that wait for more from this one. What it has already sent still reaches them.
  void close();

  [[nodiscard]] const Layout& layout() const { return layout_; }
  [[nodiscard]] shm::LocalGroup& local();

 private:
  struct Transports;

  Layout layout_;
  Alarm& alarm_;
  std::unique_ptr<Transports> transports_;
  size_t inline_limit_;
  size_t gather_limit_;
  bool is_reproducible_ = false;
};

}  // namespace roundel::collectives
