#pragma once

#include <atomic>
#include <optional>
#include <span>
#include <vector>

#include "collectives/inline_payload.h"
#include "collectives/shm/local_group.h"
#include "collectives/tcp/doubling.h"
#include "collectives/tcp/socket_watcher.h"

namespace roundel::collectives {

/// Group::exchange() and what belongs to it. The ranks of a host post in mailboxes. On a single host of few
/// ranks each reads them all. Otherwise the first alone does, speaks for the host, and reports to the others.
class Exchange {
 public:
  /// `rounds` are those between hosts, and `capacity` is the mailboxes'.
  Exchange(const Layout& layout, shm::LocalGroup& local, tcp::Mesh& mesh, int rounds, size_t capacity);

  bool run(uint64_t digest, const InlinePayload& inlined);
  void await(const std::atomic<bool>& has_work);

  [[nodiscard]] size_t gather_limit() const;
  [[nodiscard]] std::span<const std::span<const std::byte>> gathered() const { return gathered_; }

 private:
  void post(uint64_t digest, std::span<const std::byte> payload);
  [[nodiscard]] bool read_mailboxes(uint64_t digest);
  [[nodiscard]] std::span<const std::byte> payload_of(int peer, const InlinePayload& inlined) const;
  void reduce_mailboxes(const InlinePayload& inlined, const Reduction& reduction, Slice slice, std::byte* to);
  void take_from_mailboxes(const InlinePayload& inlined);
  [[nodiscard]] std::span<const std::byte> merge_mailboxes(const InlinePayload& inlined);
  bool lead(uint64_t digest, const InlinePayload& inlined);
  bool follow(const InlinePayload& inlined);
  void list_gathered(std::span<const std::span<const std::byte>> parts);

  const Layout& layout_;
  shm::LocalGroup& local_;
  size_t capacity_;
  bool has_leaders_;
  std::optional<tcp::Doubling> doubling_;      ///< On a leader.
  std::optional<tcp::SocketWatcher> watcher_;  ///< Once it has slept between exchanges.
  std::vector<std::span<const std::byte>> gathered_;
  uint64_t sequence_ = 0;  ///< The number of the latest exchange.
};

}  // namespace roundel::collectives
