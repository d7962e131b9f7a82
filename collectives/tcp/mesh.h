#pragma once

#include <poll.h>

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "collectives/layout.h"
#include "collectives/provider.h"
#include "collectives/scratch.h"
#include "collectives/tcp/link.h"

namespace roundel::collectives::tcp {

/// One step of recursive doubling between hosts.
struct DoublingStep {
  enum class Kind : uint8_t {
    kSwap,        ///< Both send what they know, and merge.
    kGiveResult,  ///< To a host beyond the largest power of two, which sat out the swaps in between.
    kTakeResult,
  };
  Kind kind;
  int host;
};

/// The steps after which `host` has heard, at some remove, from each of `hosts` exactly once.
[[nodiscard]] std::vector<DoublingStep> doubling_steps(int host, int hosts);

/// This rank's connections within a group. A leader has one to each neighbour on the ring of hosts and to
/// each partner in recursive doubling; other ranks start with none. One thread at a time.
class Mesh {
 public:
  Mesh(const Layout& layout, std::string label, Provider& provider, const Alarm& alarm, bool crowded);

  /// Adds links to those of these members that have none. They must do the same for this rank.
  void connect(std::span<const int> members);

  [[nodiscard]] Link& to_member(int member) { return links_.at(member); }
  [[nodiscard]] Link& to_host(int host) { return to_member(layout_.leader(host)); }

  struct Neighbours {
    Link& next;
    Link& previous;
  };
  /// On the ring. Two hosts use one connection for both, which lets data carry the acknowledgements. With
  /// `bulk`, which must be the same on both, they use two, so that sending and receiving share no socket's
  /// lock.
  [[nodiscard]] Neighbours neighbours(bool bulk = false);

  [[nodiscard]] const Layout& layout() const { return layout_; }
  [[nodiscard]] std::span<const DoublingStep> steps() const { return steps_; }
  [[nodiscard]] LinkWaiter waiter() const { return {alarm_, crowded_}; }
  [[nodiscard]] Scratch& landing() { return landing_; }

  /// The sockets of the doubling partners, and whether one of them has something to read.
  [[nodiscard]] const std::vector<pollfd>& partner_sockets() const { return partner_sockets_; }
  [[nodiscard]] bool partner_has_sent();

  void close();

 private:
  const Layout& layout_;
  std::string label_;
  Provider& provider_;
  const Alarm& alarm_;
  bool crowded_;
  std::vector<DoublingStep> steps_;
  std::map<int, Link> links_;
  std::optional<Link> second_link_;  ///< Between the leaders of two hosts.
  std::vector<pollfd> partner_sockets_;
  Scratch landing_;  ///< Where bytes arrive that are about to be reduced.
};

}  // namespace roundel::collectives::tcp
