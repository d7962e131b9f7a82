#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "collectives/layout.h"
#include "collectives/reduction.h"
#include "collectives/scratch.h"

// A schedule is one member's part in a collective between hosts, as a pure function from the layout and the
// sizes to steps. Nothing in this folder moves a byte: the Interpreter does, and so does the simulator.
namespace roundel::collectives::schedules {

enum class Space : uint8_t {
  kInput,
  kOutput,
  kPrivate,  ///< This member's memory for the slab. It begins undefined.
  kShared,   ///< The same, but common to the host's members.
};

struct Address {
  Space space;
  size_t offset;  ///< In bytes.

  [[nodiscard]] Address operator+(size_t bytes) const { return {space, offset + bytes}; }
};

/// Takes the steps of a round, in order. Any may be for no bytes.
class Steps {
 public:
  virtual ~Steps() = default;

  /// These two only begin a transfer, with a member on another host, which has the matching step in the same
  /// round of the same slab. The slab's next round waits for its end.
  virtual void send(int member, Address from, size_t bytes) = 0;
  virtual void receive(int member, Address to, size_t bytes) = 0;

  virtual void copy(Address from, Address to, size_t bytes) = 0;
  /// Combines the sources from left to right. `to` may be one of them, if it has their type.
  virtual void reduce(const Reduction& reduction, std::span<const Address> sources, size_t count,
                      Address to) = 0;

  /// The slab's next round waits until all members of the host have come here. Not in the last round.
  virtual void barrier() = 0;
};

/// The work is cut into slabs, each of which goes through the same rounds. Several are under way at once, so
/// that the stages within a host overlap those on the network. All but `private_bytes` is equal on a host,
/// and the first three on all members.
struct Pipeline {
  static constexpr int kLargestWindow = 256;

  size_t slabs = 1;
  int rounds = 1;
  int window = 1;  ///< Slab s uses the memory that slab s - window had, once the whole host is done with it.
  size_t private_bytes = 0;
  size_t shared_bytes = 0;

  /// So much shared memory is there for a host's whole window.
  [[nodiscard]] static size_t shared_limit(const Layout& layout) {
    return std::clamp<size_t>(layout.largest_host(), 2, 32) * (size_t{16} << 20);
  }
};

/// The order in which every member takes the rounds. That fixes the order of the messages on each link, so
/// they need no headers, and no member waits for one that waits for it.
class RoundOrder {
 public:
  explicit RoundOrder(const Pipeline& pipeline)
      : slabs_(pipeline.slabs),
        rounds_(pipeline.rounds),
        lag_(slabs_ <= static_cast<size_t>(pipeline.window) ? 1 : divide_up(rounds_, pipeline.window)) {}

  [[nodiscard]] bool is_done() const { return oldest_ == slabs_; }
  [[nodiscard]] size_t slab() const { return slab_; }
  [[nodiscard]] int round() const { return static_cast<int>(tick_ - slab_ * lag_); }

  void advance() {
    if (++slab_ < slabs_ && slab_ * lag_ <= tick_) return;
    if (++tick_ == oldest_ * lag_ + rounds_) ++oldest_;
    slab_ = oldest_;
  }

 private:
  size_t slabs_;
  size_t rounds_;
  size_t lag_;  ///< Ticks between the starts of two slabs. In a tick, each slab under way takes one round.
  size_t tick_ = 0;
  size_t oldest_ = 0;
  size_t slab_ = 0;
};

/// Names a set of links. It is the same on all members, and schedules with equal ones have equal peers.
struct LinkSet {
  enum class Kind : uint8_t { kRing, kDoubling, kBruck, kTrees, kPairwise, kBetweenHosts };

  Kind kind;
  int rails = 1;
  std::array<int, 2> variant{};

  auto operator<=>(const LinkSet&) const = default;
};

/// Where a member is. Rail r is made of each host's member with local index r, and carries its own share of
/// every slab between the hosts.
struct Member {
  Member(const Layout& whole, int member)
      : layout(whole), index(member), host(whole.host_of(member)), local(member - whole.leader(host)) {}

  [[nodiscard]] int local_size() const { return layout.host_size(host); }
  /// The member of that host on the same rail.
  [[nodiscard]] int peer_on(int other_host) const { return layout.leader(other_host) + local; }
  /// Whether data passes through shared memory. If so it does on every host, even one with a single member.
  [[nodiscard]] bool is_staged() const { return layout.largest_host() > 1; }

  const Layout& layout;
  int index;
  int host;
  int local;
};

class Schedule {
 public:
  virtual ~Schedule() = default;

  [[nodiscard]] const Pipeline& pipeline() const { return pipeline_; }
  virtual void round(size_t slab, int round, Steps& steps) const = 0;

  [[nodiscard]] virtual LinkSet link_set() const = 0;
  /// The members that need a link to this one. Each of them lists it too.
  [[nodiscard]] virtual std::vector<int> peers() const = 0;

 protected:
  Pipeline pipeline_;
};

/// How a cost model has cut the work.
struct Cut {
  size_t slabs = 1;
  int rails = 1;
  int window = 1;
};

}  // namespace roundel::collectives::schedules
