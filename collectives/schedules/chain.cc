#include "collectives/schedules/chain.h"

#include "collectives/schedules/host_stages.h"

namespace roundel::collectives::schedules {
namespace {

/// Hop h leaves host h, modulo the hosts. A host shares its terms in the round before it adds them, and takes
/// the results in the round after it has passed them on. Private memory holds the partial result, and this
/// member's scaled term.
class Chain final : public Schedule {
 public:
  Chain(const Member& member, const Cut& cut, const Reduction& reduction, size_t count, Slice kept)
      : member_(member),
        hosts_(member.layout.hosts()),
        rails_(cut.rails),
        reduction_(reduction),
        work_size_(size_of(working_type(reduction.input))),
        stages_(member, Tiling(count, cut, 1), cut.rails, {size_of(reduction.input), 0, kept}),
        scaled_{Space::kPrivate, round_up(stages_.tile_length() * work_size_, kCacheLine)} {
    pipeline_ = {cut.slabs, 2 * hosts_ + 1, cut.window, 2 * scaled_.offset, stages_.shared_bytes(work_size_)};
  }

  void round(size_t slab, int round, Steps& steps) const override {
    const int hop = round - 1;
    const int adding = member_.host;
    const int passing_on = member_.host + 1 == hosts_ ? adding : hosts_ + member_.host;
    if (hop == adding - 1) stages_.share_terms(slab, reduction_.first(), steps);
    if (hop == passing_on + 1) return stages_.take_results(slab, {0, 1}, steps);
    if (hop != adding - 1 && hop != adding && hop != passing_on - 1 && hop != passing_on) return;
    if (stages_.is_on_a_rail()) {
      stages_.for_each_run(slab, {0, 1}, [&](const Tiling::Run& run) {
        const Address result = stages_.shared_result(member_.local, run);
        const size_t partial_bytes = run.slice.count * work_size_;
        const size_t result_bytes = run.slice.count * size_of(reduction_.output);
        const bool is_last = passing_on == adding;
        if (hop == adding - 1 && member_.host > 0) steps.receive(neighbour(-1), kPartial, partial_bytes);
        if (hop == adding)
          add(run, is_last ? reduction_.last() : reduction_.middle(), is_last ? result : kPartial, steps);
        if (hop == adding && !is_last) steps.send(neighbour(1), kPartial, partial_bytes);
        if (hop == passing_on - 1 && !is_last) steps.receive(neighbour(-1), result, result_bytes);
        if (hop == passing_on && member_.host + 2 != hosts_) steps.send(neighbour(1), result, result_bytes);
      });
    }
    if (hop == passing_on) steps.barrier();
  }

  [[nodiscard]] LinkSet link_set() const override { return Pattern::ring(hosts_).link_set(rails_); }

  [[nodiscard]] std::vector<int> peers() const override {
    if (!stages_.is_on_a_rail()) return {};
    return {neighbour(-1), neighbour(1)};
  }

 private:
  static constexpr Address kPartial{Space::kPrivate, 0};

  [[nodiscard]] int neighbour(int side) const {
    return member_.peer_on((member_.host + hosts_ + side) % hosts_);
  }

  void add(const Tiling::Run& run, const Reduction& step, Address to, Steps& steps) const {
    Address own = stages_.input(run.slice.first);
    if (!reduction_.first().is_plain()) {
      steps.reduce(reduction_.first(), {&own, 1}, run.slice.count, scaled_);
      own = scaled_;
    }
    std::vector<Address> terms;
    if (member_.host > 0) terms.push_back(kPartial);
    for (int local = 0; local < member_.local_size(); ++local)
      terms.push_back(local == member_.local ? own : stages_.term(local, member_.local, run, work_size_));
    steps.reduce(step, terms, run.slice.count, to);
  }

  Member member_;
  int hosts_;
  int rails_;
  Reduction reduction_;
  size_t work_size_;
  HostStages stages_;
  Address scaled_;
};

}  // namespace

std::unique_ptr<Schedule> chain(const Member& member, const Cut& cut, const Reduction& reduction,
                                size_t count, Slice kept) {
  return std::make_unique<Chain>(member, cut, reduction, count, kept);
}

}  // namespace roundel::collectives::schedules
