#include "collectives/schedules/alltoall.h"

#include <utility>

#include "collectives/schedules/pattern.h"

namespace roundel::collectives::schedules {
namespace {

/// A member sends to the one d places on when that expects the one d places back, so none is flooded by all
/// at once. A slab is some of those distances.
class Pairwise final : public Schedule {
 public:
  Pairwise(const Member& member, const AlltoallPlan& plan, std::vector<Pair> pairs, int root)
      : member_(member), distances_(plan.piece), pairs_(std::move(pairs)), root_(root) {
    pipeline_ = {plan.cut.slabs, 1, plan.cut.window};
  }

  void round(size_t slab, int /*round*/, Steps& steps) const override {
    const size_t size = pairs_.size();
    const Slice distances = Slice{1, size - 1}.piece(slab * distances_, distances_);
    for (size_t distance = distances.first; distance < distances.end(); ++distance) {
      const auto to = static_cast<int>((member_.index + distance) % size);
      const auto from = static_cast<int>((member_.index + size - distance) % size);
      if (is_remote(to)) steps.send(to, {Space::kInput, pairs_[to].out.first}, pairs_[to].out.count);
      if (is_remote(from))
        steps.receive(from, {Space::kOutput, pairs_[from].in.first}, pairs_[from].in.count);
    }
  }

  [[nodiscard]] LinkSet link_set() const override { return {LinkSet::Kind::kPairwise, 1, {root_}}; }

  [[nodiscard]] std::vector<int> peers() const override {
    std::vector<int> found;
    for (int other = 0; other < std::ssize(pairs_); ++other) {
      if (is_remote(other) && (root_ == kNoRoot || root_ == other || root_ == member_.index))
        found.push_back(other);
    }
    return found;
  }

 private:
  [[nodiscard]] bool is_remote(int other) const { return member_.layout.host_of(other) != member_.host; }

  Member member_;
  size_t distances_;
  std::vector<Pair> pairs_;
  int root_;
};

}  // namespace

std::unique_ptr<Schedule> pairwise(const Member& member, const AlltoallPlan& plan, std::vector<Pair> pairs,
                                   int root) {
  return std::make_unique<Pairwise>(member, plan, std::move(pairs), root);
}

/// The links of both schedules.
class BetweenHosts::Route : public Schedule {
 public:
  explicit Route(const BetweenHosts& streams) : streams_(streams), member_(streams.member_) {}

  [[nodiscard]] LinkSet link_set() const override {
    return {LinkSet::Kind::kBetweenHosts, streams_.plan_.cut.rails, {streams_.plan_.hops}};
  }

  [[nodiscard]] std::vector<int> peers() const override {
    std::vector<int> found;
    for (int distance = 1; distance < streams_.hosts_ && is_on_a_rail(); ++distance) {
      const bool is_hop = distance < streams_.radix_ || distance % streams_.radix_ == 0;
      if (streams_.plan_.hops == 1 ? carries(0, distance) : is_hop) found.push_back(peer_at(distance));
      if (streams_.plan_.hops == 2 && is_hop) found.push_back(peer_at(-distance));
    }
    return found;
  }

 protected:
  [[nodiscard]] bool is_on_a_rail() const { return member_.local < streams_.plan_.cut.rails; }
  [[nodiscard]] int host_at(int distance) const {
    return (member_.host + streams_.hosts_ + distance) % streams_.hosts_;
  }
  [[nodiscard]] int peer_at(int distance) const { return member_.peer_on(host_at(distance)); }
  /// Whether this member's rail has the stream between the hosts at these distances. It has both directions.
  [[nodiscard]] bool carries(int from, int to) const {
    return (host_at(from) + host_at(to)) % streams_.plan_.cut.rails == member_.local;
  }

  const BetweenHosts& streams_;
  const Member& member_;
};

class BetweenHosts::Announcement final : public Route {
 public:
  using Route::Route;

  void round(size_t /*slab*/, int /*round*/, Steps& steps) const override {
    for (int hop = 1; hop < streams_.radix_ && is_on_a_rail(); ++hop) {
      for (int distance = hop; distance < streams_.hosts_; distance += streams_.radix_) {
        steps.send(peer_at(hop), {Space::kInput, distance * sizeof(uint64_t)}, sizeof(uint64_t));
        steps.receive(peer_at(-hop), {Space::kOutput, distance * sizeof(uint64_t)}, sizeof(uint64_t));
      }
    }
  }
};

/// Shared memory holds a piece of each stream that leaves, and then of each that arrives, and private memory
/// one of each that passes. All are by distance.
class BetweenHosts::Transfer final : public Route {
 public:
  explicit Transfer(const BetweenHosts& streams) : Route(streams), piece_(streams.plan_.piece) {
    const AlltoallPlan& plan = streams.plan_;
    const size_t all = piece_ * streams.hosts_;
    pipeline_ = {plan.cut.slabs, plan.hops + 3, plan.cut.window, plan.hops == 2 ? all : 0, 2 * all};
  }

  void round(size_t slab, int round, Steps& steps) const override {
    const int hops = streams_.plan_.hops;
    if (round == 0 || round == hops + 2) copy_pieces(slab, round == 0, steps);
    if (round == 0 || round == hops + 1) steps.barrier();
    if (round == 0 || round > hops || !is_on_a_rail()) return;
    // By the hop's length, so that the pieces for one peer follow each other.
    const int radix = streams_.radix_;
    for (int hop = 1; round == 1 && hop < radix; ++hop) {
      for (int distance = hop; distance < streams_.hosts_; distance += radix)
        move(slab, distance, 0, hop, steps);
    }
    for (int distance = radix; round == 2 && distance < streams_.hosts_; ++distance)
      move(slab, distance, distance % radix, distance, steps);
  }

 private:
  /// Of the piece of a stream that has come `done` hosts of its `distance`.
  [[nodiscard]] std::pair<Address, size_t> piece(size_t slab, int distance, int done) const {
    const auto length = [&](const std::vector<uint64_t>& lengths) {
      return Slice{0, lengths[distance]}.piece(slab * piece_, piece_).count;
    };
    if (done == 0) return {{Space::kShared, distance * piece_}, length(streams_.sent_)};
    if (done < distance) return {{Space::kPrivate, distance * piece_}, length(streams_.passing_)};
    return {{Space::kShared, (streams_.hosts_ + distance) * piece_}, length(streams_.received_)};
  }

  void move(size_t slab, int distance, int before, int after, Steps& steps) const {
    if (carries(-before, distance - before)) {
      const auto [from, bytes] = piece(slab, distance, before);
      steps.send(peer_at(after - before), from, bytes);
    }
    if (carries(-after, distance - after)) {
      const auto [to, bytes] = piece(slab, distance, after);
      steps.receive(peer_at(before - after), to, bytes);
    }
  }

  void copy_pieces(size_t slab, bool leave, Steps& steps) const {
    const Slice window{slab * piece_, piece_};
    for (int distance = 1; distance < streams_.hosts_; ++distance) {
      const int host = host_at(leave ? distance : -distance);
      const Address staged = piece(slab, distance, leave ? 0 : distance).first;
      for (int other = member_.layout.leader(host); other < member_.layout.leader(host + 1); ++other) {
        const Slice whole = leave ? streams_.in_streams_[other].out : streams_.in_streams_[other].in;
        const Slice part = whole.within(window);
        if (part.count == 0) continue;
        const Address shared = staged + (part.first - window.first);
        const Pair& pair = streams_.pairs_[other];
        const size_t skipped = part.first - whole.first;
        if (leave) steps.copy({Space::kInput, pair.out.first + skipped}, shared, part.count);
        if (!leave) steps.copy(shared, {Space::kOutput, pair.in.first + skipped}, part.count);
      }
    }
  }

  size_t piece_;
};

BetweenHosts::BetweenHosts(const Member& member, const AlltoallPlan& plan, std::vector<Pair> pairs,
                           std::span<const uint64_t> lengths)
    : member_(member),
      plan_(plan),
      hosts_(member.layout.hosts()),
      radix_(radix_for(hosts_, plan.hops)),
      pairs_(std::move(pairs)),
      in_streams_(pairs_.size()),
      sent_(hosts_),
      passing_(hosts_),
      received_(hosts_) {
  const Layout& layout = member.layout;
  const size_t size = pairs_.size();
  // Each stream begins with other members, so that a slab has work for all of them.
  const auto lay_out = [&](int from, int to) {
    const bool leaves = from == member.host;
    const int senders = layout.host_size(from);
    const int receivers = layout.host_size(to);
    uint64_t end = 0;
    for (int pair = 0; pair < senders * receivers; ++pair) {
      const int sender = (pair + from + to) % senders;
      const int receiver = (pair / senders + from + to) % receivers;
      const size_t local = leaves ? sender : receiver;
      const int other = leaves ? layout.leader(to) + receiver : layout.leader(from) + sender;
      const Slice slice{end, lengths[(2 * local + (leaves ? 0 : 1)) * size + other]};
      if (std::cmp_equal(local, member.local))
        (leaves ? in_streams_[other].out : in_streams_[other].in) = slice;
      end = slice.end();
    }
    return end;
  };
  for (int distance = 1; distance < hosts_; ++distance) {
    sent_[distance] = lay_out(member.host, (member.host + distance) % hosts_);
    received_[distance] = lay_out((member.host + hosts_ - distance) % hosts_, member.host);
  }
}

std::unique_ptr<Schedule> BetweenHosts::announcement() const { return std::make_unique<Announcement>(*this); }

std::unique_ptr<Schedule> BetweenHosts::transfer() const { return std::make_unique<Transfer>(*this); }

}  // namespace roundel::collectives::schedules
