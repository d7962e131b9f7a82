#pragma once

#include <atomic>
#include <optional>
#include <string>

#include "collectives/layout.h"
#include "collectives/parcel.h"
#include "collectives/provider.h"
#include "collectives/shm/node.h"
#include "collectives/tcp/doubling.h"
#include "collectives/tcp/mesh.h"
#include "collectives/tcp/sentry.h"

namespace roundel::collectives {

/// Some ranks and the means to move bytes between them: shared memory within a host, TCP between hosts.
///
/// Every member makes the same calls on it (exchanges, and the operations of algorithms.h) in the same order,
/// from one thread at a time. Any of them may throw Interrupted.
class Group {
 public:
  /// `label` is the same on all members, and differs from that of every other group of the provider.
  Group(Layout layout, const std::string& label, Provider& provider, Alarm& alarm, bool crowded);

  /// Returns once every member has called it, with whether all brought the same digest. Only then is the
  /// parcel's output written. Who talks to whom depends on the layout alone, so members may disagree in any
  /// way.
  bool exchange(uint64_t digest, const Parcel& parcel = {});

  /// The most input bytes that a parcel may have. The same on all members.
  [[nodiscard]] size_t parcel_limit() const { return parcel_limit_; }

  /// Waits until another member has begun the next exchange, or `news` is set. Call ring() after setting it.
  void await_exchange(const std::atomic<bool>& news);
  /// Any thread.
  void ring() { node_.ring(); }

  /// Links every member to every member on another host, unless that has been done.
  void connect_all();

  /// Interrupts the members that wait for more from this one. What it has already sent still reaches them.
  void close();

  [[nodiscard]] const Layout& layout() const { return layout_; }
  [[nodiscard]] shm::Node& node() { return node_; }
  [[nodiscard]] tcp::Mesh& mesh() { return mesh_; }
  [[nodiscard]] Scratch& scratch() { return scratch_; }

 private:
  void post_note(uint64_t digest, const std::byte* payload, size_t bytes);
  [[nodiscard]] bool read_notes(uint64_t digest);
  size_t merge_notes(const Parcel& parcel, const Reduction& reduction, std::byte* output);
  bool lead_exchange(uint64_t digest, const Parcel& parcel);
  bool follow_exchange(const Parcel& parcel);

  Layout layout_;
  Alarm& alarm_;
  size_t parcel_limit_;
  shm::Node node_;
  tcp::Mesh mesh_;
  std::optional<tcp::Doubling> doubling_;  ///< On the leaders of a group with several hosts.
  std::optional<tcp::Sentry> sentry_;  ///< From the first time that such a leader sleeps between exchanges.
  Scratch scratch_;
  bool fully_connected_ = false;
  uint64_t sequence_ = 0;  ///< The number of the latest exchange.
};

}  // namespace roundel::collectives
