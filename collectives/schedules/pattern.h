#pragma once

#include <optional>
#include <string>
#include <vector>

#include "collectives/schedules/schedule.h"

namespace roundel::collectives::schedules {

/// Consecutive blocks, of which there is one for each host. They may wrap round.
struct Blocks {
  int first;
  int count;
};

/// An allgather among hosts: each begins with one block, and ends with all. Run backwards, with sums in place
/// of copies, it is a reduce-scatter. Each host sends every other's block once, which is the least possible.
class Pattern {
 public:
  struct Message {
    int host;
    Blocks blocks;
  };

  /// hosts - 1 rounds, between neighbours alone.
  [[nodiscard]] static Pattern ring(int hosts);
  /// Recursive doubling, and backwards recursive halving, with a radix for each round. Their product must be
  /// `hosts`, so there is none unless that has enough factors. One round is a direct exchange.
  [[nodiscard]] static std::optional<Pattern> doubling(int hosts, int rounds);
  /// Bruck's algorithm, for any number of hosts.
  [[nodiscard]] static Pattern bruck(int hosts, int rounds);

  /// For doubling: gives the hosts other blocks than their own, so that the longest messages go to the
  /// nearest hosts, which share a rack.
  [[nodiscard]] Pattern nearest_first() const;

  [[nodiscard]] LinkSet::Kind kind() const { return kind_; }
  [[nodiscard]] int hosts() const { return hosts_; }
  [[nodiscard]] int rounds() const;
  /// The messages that each host sends in the round, and receives.
  [[nodiscard]] int fan_out(int round) const;
  /// What a host has to send in the round. Its messages begin with these blocks, and all but the last are as
  /// long. The ring has no such thing for rounds(); for the others it is everything.
  [[nodiscard]] Blocks held(int host, int round) const;
  [[nodiscard]] Message sent(int host, int round, int index) const;
  [[nodiscard]] Message received(int host, int round, int index) const;
  /// So many of the round's messages come from hosts whose terms precede this one's in a sum.
  [[nodiscard]] int position(int host, int round) const;

  [[nodiscard]] LinkSet link_set(int rails) const;
  [[nodiscard]] std::vector<int> partners(int host) const;
  /// "ring", "doubling 4x4".
  [[nodiscard]] std::string name() const;

 private:
  Pattern(LinkSet::Kind kind, int hosts, std::vector<int> spans)
      : kind_(kind), hosts_(hosts), spans_(std::move(spans)) {}

  /// Between doubling's partners in the round.
  [[nodiscard]] int stride(int round) const;
  [[nodiscard]] int wrap(int host) const { return (host + hosts_) % hosts_; }

  LinkSet::Kind kind_;
  int hosts_;
  std::vector<int> spans_;  ///< The blocks that a host has before each round, and after the last.
  bool is_nearest_first_ = false;
};

/// The least radix with which so many rounds reach all of `hosts`.
[[nodiscard]] int radix_for(int hosts, int rounds);

/// One round of Group::exchange() between hosts. Each sends all that it knows.
struct ExchangeRound {
  std::vector<int>
      sources;  ///< One host of each part that is merged, in order. The host itself is among them.
  std::vector<int> targets;
};

/// Recursive doubling for any number of hosts: they are split into nearly equal parts, those again, and so
/// on, and each round merges one level. The hosts of a part all know the same, so any can speak for it.
[[nodiscard]] std::vector<ExchangeRound> exchange_rounds(int hosts, int host, int rounds);

}  // namespace roundel::collectives::schedules
