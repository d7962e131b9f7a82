#pragma once

#include <algorithm>
#include <memory>
#include <span>
#include <vector>

#include "collectives/schedules/schedule.h"
#include "collectives/slices.h"

// What members on different hosts send each other in an alltoall. Those of one host do that apart.
namespace roundel::collectives::schedules {

inline constexpr int kNoRoot = -1;

/// The bytes of the input that go to one member, and those of the output that come from it.
struct Pair {
  Slice out;
  Slice in;
};

struct AlltoallPlan {
  /// 0: each pair of members has a link. 1: each pair of hosts has one, on one of the rails. 2: Bruck's
  /// algorithm, in which bytes pass through a third host.
  int hops = 0;
  Cut cut{};
  size_t piece = 0;  ///< In a slab: the bytes from one host to another, or with no hops the number of peers.
};

/// `pairs` is by member. With a `root`, all bytes go to or from that member, which alone needs links.
[[nodiscard]] std::unique_ptr<Schedule> pairwise(const Member& member, const AlltoallPlan& plan,
                                                 std::vector<Pair> pairs, int root);

/// An alltoall between hosts, each of which sends the others one stream with the bytes of all its members. A
/// member then needs links in proportion to hosts / rails, or with two hops to the square root of the hosts.
class BetweenHosts {
 public:
  /// `lengths` has, for each member of this host, the bytes that it sends to each member, and then those that
  /// it receives.
  BetweenHosts(const Member& member, const AlltoallPlan& plan, std::vector<Pair> pairs,
               std::span<const uint64_t> lengths);

  /// With two hops, this comes first: it tells hosts how long the streams are that they pass on. Its input
  /// and output are the two tables.
  [[nodiscard]] std::unique_ptr<Schedule> announcement() const;
  [[nodiscard]] std::span<const uint64_t> sent_lengths() const { return sent_; }
  [[nodiscard]] std::span<uint64_t> passing_lengths() { return passing_; }

  /// Of those that leave this host.
  [[nodiscard]] uint64_t longest_stream() const { return std::ranges::max(sent_); }
  /// The plan has slabs for streams in which every pair is as long as the longest. This keeps those that the
  /// longest stream of all hosts needs.
  void drop_empty_slabs(uint64_t longest) {
    plan_.cut.slabs = std::max<size_t>(divide_up(longest, plan_.piece), 1);
  }

  /// Both schedules refer to this object.
  [[nodiscard]] std::unique_ptr<Schedule> transfer() const;

 private:
  class Route;
  class Announcement;
  class Transfer;

  Member member_;
  AlltoallPlan plan_;
  int hosts_;
  int radix_;  ///< A stream that goes d hosts on takes a hop of d % radix, and then one of the rest.
  std::vector<Pair> pairs_;
  std::vector<Pair> in_streams_;  ///< Where each pair's bytes lie in their streams.
  // The streams' lengths, by the distance that they go.
  std::vector<uint64_t> sent_;
  std::vector<uint64_t> passing_;
  std::vector<uint64_t> received_;
};

}  // namespace roundel::collectives::schedules
