#pragma once

#include <atomic>
#include <optional>
#include <set>
#include <string>

#include "collectives/inline_payload.h"
#include "collectives/layout.h"
#include "collectives/provider.h"
#include "collectives/shm/local_group.h"
#include "collectives/tcp/doubling.h"
#include "collectives/tcp/mesh.h"
#include "collectives/tcp/socket_watcher.h"

namespace roundel::collectives {

/// A group of ranks and its transports: shared memory within a host, TCP between hosts. Each process set has
/// one.
///
/// Every member must make the same calls (exchange(), and those of algorithms/algorithms.h) in the same
/// order, from one thread at a time. Any of them may throw Interrupted.
class Group {
 public:
  /// `label` is the same on all members, and differs from that of every other group of the provider.
  Group(Layout layout, const std::string& label, Provider& provider, Alarm& alarm, bool crowded);

  /// A barrier that also compares a hash. Returns once every member has called it, with whether all digests
  /// were equal; only then is the payload's output written. Its messages depend on the layout alone, so it is
  /// safe however the members disagree.
  bool exchange(uint64_t digest, const InlinePayload& inlined = {});

  /// The most input bytes of an inline payload. The same on all members.
  [[nodiscard]] size_t inline_limit() const { return inline_limit_; }

  /// From now on a reduction's bits depend on the members' values alone: see algorithms/chain.h.
  void make_reproducible() { is_reproducible_ = true; }
  [[nodiscard]] bool is_reproducible() const { return is_reproducible_; }

  /// Waits until another member has begun the next exchange, or `has_work` is set. Call wake() after setting
  /// it.
  void await_exchange(const std::atomic<bool>& has_work);
  /// Any thread.
  void wake() { local_.wake(); }

  static constexpr int kEveryMember = -1;
  /// Links `root`, a member or kEveryMember, to every member on another host, unless that has been done.
  void connect_all(int root = kEveryMember);

  /// Interrupts the members that wait for more from this one. What it has already sent still reaches them.
  void close();

  [[nodiscard]] const Layout& layout() const { return layout_; }
  [[nodiscard]] shm::LocalGroup& local() { return local_; }
  [[nodiscard]] tcp::Mesh& mesh() { return mesh_; }
  [[nodiscard]] Scratch& scratch() { return scratch_; }

 private:
  void post(uint64_t digest, const std::byte* payload, size_t bytes);
  [[nodiscard]] bool read_mailboxes(uint64_t digest);
  size_t merge_mailboxes(const InlinePayload& inlined, const Reduction& reduction, std::byte* output);
  bool lead_exchange(uint64_t digest, const InlinePayload& inlined);
  bool follow_exchange(const InlinePayload& inlined);

  Layout layout_;
  Alarm& alarm_;
  size_t inline_limit_;
  bool is_reproducible_ = false;
  shm::LocalGroup local_;
  tcp::Mesh mesh_;
  std::optional<tcp::Doubling> doubling_;      ///< On the leaders of a group with several hosts.
  std::optional<tcp::SocketWatcher> watcher_;  ///< Once such a leader has slept between exchanges.
  Scratch scratch_;
  std::set<int> connected_roots_;
  uint64_t sequence_ = 0;  ///< The number of the latest exchange.
};

}  // namespace roundel::collectives
