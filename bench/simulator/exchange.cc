#include "bench/simulator/exchange.h"

#include "collectives/schedules/pattern.h"

namespace roundel::simulator {
namespace {

/// What all members' schedules have in common.
struct ExchangePlan {
  int rounds;
  size_t bytes;  ///< Of the result.
  std::optional<Reduction> reduction{};
  std::function<Slice(int)> kept{};
  std::vector<size_t> offsets{};
  std::vector<std::vector<Slice>> known{};  ///< The gathered bytes that a host has, by round and host.
};

/// Members post their inputs, the leaders take the rounds, and members read their leader's report. Shared
/// memory holds the report and then the mailboxes. A reducing leader has two partial results in private
/// memory, and then what it receives.
class ExchangeSchedule final : public Schedule {
 public:
  ExchangeSchedule(const Member& member, std::shared_ptr<const ExchangePlan> plan)
      : member_(member), plan_(std::move(plan)), room_(round_up(2 * plan_->bytes + 1, kCacheLine)) {
    if (member.local == 0) hops_ = exchange_rounds(member.layout.hosts(), member.host, plan_->rounds);
    size_t widest = 0;
    for (const ExchangeRound& hop : hops_) widest = std::max(widest, hop.sources.size());
    pipeline_ = {1, plan_->rounds + 3, 1, (2 + widest) * room_, (1 + member.local_size()) * room_};
  }

  void round(size_t /*slab*/, int round, Steps& steps) const override {
    const int hop = round - 1;
    const bool leads = member_.local == 0;
    if (hop < 0) {
      if (!leads) steps.copy(kInput, mailbox(member_.local), input_of(member_.local).count);
      return steps.barrier();
    }
    if (hop > plan_->rounds) {
      const size_t size = plan_->reduction ? size_of(plan_->reduction->output) : 1;
      const Slice kept = plan_->reduction ? plan_->kept(member_.index) : Slice{0, plan_->bytes};
      return steps.copy((leads ? merged(plan_->rounds) : kReport) + kept.first * size, {Space::kOutput, 0},
                        kept.count * size);
    }
    if (leads) plan_->reduction ? reduce(hop, steps) : gather(hop, steps);
    if (hop < plan_->rounds) return;
    if (leads && member_.local_size() > 1) steps.copy(merged(hop), kReport, plan_->bytes);
    steps.barrier();
  }

  /// No real schedule has no rails.
  [[nodiscard]] LinkSet link_set() const override { return {LinkSet::Kind::kDoubling, 0, {plan_->rounds}}; }

  [[nodiscard]] std::vector<int> peers() const override {
    std::vector<int> found;
    for (const ExchangeRound& hop : hops_) {
      for (const int host : hop.sources) found.push_back(member_.peer_on(host));
      for (const int host : hop.targets) found.push_back(member_.peer_on(host));
    }
    std::erase(found, member_.index);
    return found;
  }

 private:
  static constexpr Address kInput{Space::kInput, 0};
  static constexpr Address kReport{Space::kShared, 0};

  [[nodiscard]] Address mailbox(int local) const { return local == 0 ? kInput : kReport + local * room_; }
  [[nodiscard]] Slice input_of(int local) const {
    const int member = member_.layout.leader(member_.host) + local;
    return plan_->reduction ? Slice{0, plan_->bytes} : between(plan_->offsets, member, member + 1);
  }
  [[nodiscard]] bool has_inputs(int hop) const { return hop == 0 && !member_.is_staged(); }
  /// What the leader knows before the hop.
  [[nodiscard]] Address merged(int hop) const {
    if (!plan_->reduction) return {Space::kPrivate, 0};
    return has_inputs(hop) ? kInput : Address{Space::kPrivate, hop % 2 * room_};
  }
  [[nodiscard]] Address landing(size_t index) const { return {Space::kPrivate, (2 + index) * room_}; }

  void reduce(int hop, Steps& steps) const {
    const Reduction& whole = *plan_->reduction;
    const size_t count = plan_->bytes / size_of(whole.input);
    std::vector<Address> terms;
    if (hop > 0) {
      for (const int source : hops_[hop - 1].sources)
        terms.push_back(source == member_.host ? merged(hop - 1) : landing(terms.size()));
      const bool is_last = hop == plan_->rounds;
      const Reduction of_inputs = is_last ? whole : whole.first();
      const Reduction of_partials = is_last ? whole.last() : whole.middle();
      steps.reduce(has_inputs(hop - 1) ? of_inputs : of_partials, terms, count, merged(hop));
      if (is_last) return;
    } else if (member_.is_staged()) {
      for (int local = 0; local < member_.local_size(); ++local) terms.push_back(mailbox(local));
      steps.reduce(whole.first(), terms, count, merged(0));
    }
    const size_t bytes = has_inputs(hop) ? plan_->bytes : count * size_of(working_type(whole.input));
    for (const int target : hops_[hop].targets) steps.send(member_.peer_on(target), merged(hop), bytes);
    for (size_t index = 0; index < hops_[hop].sources.size(); ++index) {
      const int source = hops_[hop].sources[index];
      if (source != member_.host) steps.receive(member_.peer_on(source), landing(index), bytes);
    }
  }

  void gather(int hop, Steps& steps) const {
    for (int local = 0; hop == 0 && local < member_.local_size(); ++local)
      steps.copy(mailbox(local), merged(0) + input_of(local).first, input_of(local).count);
    if (hop == plan_->rounds) return;
    const std::vector<Slice>& known = plan_->known[hop];
    for (const int target : hops_[hop].targets)
      steps.send(member_.peer_on(target), merged(0) + known[member_.host].first, known[member_.host].count);
    for (const int source : hops_[hop].sources) {
      if (source != member_.host)
        steps.receive(member_.peer_on(source), merged(0) + known[source].first, known[source].count);
    }
  }

  Member member_;
  std::shared_ptr<const ExchangePlan> plan_;
  size_t room_;
  std::vector<ExchangeRound> hops_;
};

Schedules schedules_of(const Layout& layout, ExchangePlan plan) {
  return [&layout, shared = std::make_shared<const ExchangePlan>(std::move(plan))](int member) {
    return std::make_unique<ExchangeSchedule>(Member(layout, member), shared);
  };
}

}  // namespace

Schedules reducing_exchange(const Layout& layout, int rounds, const Reduction& reduction, size_t count,
                            std::function<Slice(int)> kept) {
  return schedules_of(layout, {rounds, count * size_of(reduction.input), reduction, std::move(kept)});
}

Schedules gathering_exchange(const Layout& layout, int rounds, std::vector<size_t> offsets) {
  std::vector<std::vector<ExchangeRound>> hops;
  std::vector known(rounds, std::vector<Slice>(layout.hosts()));
  for (int host = 0; host < layout.hosts(); ++host) {
    hops.push_back(exchange_rounds(layout.hosts(), host, rounds));
    known[0][host] = between(offsets, layout.leader(host), layout.leader(host + 1));
  }
  for (int hop = 0; hop + 1 < rounds; ++hop) {
    for (int host = 0; host < layout.hosts(); ++host) {
      const std::vector<int>& sources = hops[host][hop].sources;
      Slice& all = known[hop + 1][host] = {known[hop][sources[0]].first, 0};
      for (const int source : sources) all.count += known[hop][source].count;
    }
  }
  const size_t bytes = offsets.back();
  return schedules_of(layout, {rounds, bytes, {}, {}, std::move(offsets), std::move(known)});
}

}  // namespace roundel::simulator
