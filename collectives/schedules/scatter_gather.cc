#include "collectives/schedules/scatter_gather.h"

#include "collectives/schedules/host_stages.h"

namespace roundel::collectives::schedules {
namespace {

using Run = Tiling::Run;

/// A slab's hops over the network are the reducing ones, from the pattern's last round to its first, and then
/// the gathering ones. Each round adds up what the hop before has brought, and begins the next. With several
/// members on a host, a round of sharing comes first, and one of taking results last.
///
/// Private memory holds the rail's partial results, and then what a reducing hop receives.
class ScatterGather final : public Schedule {
 public:
  struct Halves {
    bool reduces;
    bool gathers;
  };

  /// `own` is the input of a member that only gathers.
  ScatterGather(const Member& member, const PatternPlan& plan, const Reduction& reduction, Halves halves,
                HostStages stages, Slice own = {})
      : member_(member),
        pattern_(plan.pattern),
        rails_(plan.cut.rails),
        swapped_(plan.swapped_rounds),
        reducing_hops_(halves.reduces ? pattern_.rounds() : 0),
        hops_(reducing_hops_ + (halves.gathers ? pattern_.rounds() - swapped_ : 0)),
        gathers_(halves.gathers),
        reduction_(reduction),
        size_(size_of(reduction.input)),
        work_size_(size_of(working_type(reduction.input))),
        stages_(std::move(stages)),
        own_(own),
        landing_{Space::kPrivate, round_up(stages_.tile_length() * work_size_, kCacheLine)} {
    pipeline_ = {plan.cut.slabs, hops_ + (member.is_staged() ? 3 : 1), plan.cut.window};
    if (member.is_staged()) pipeline_.shared_bytes = stages_.shared_bytes(halves.reduces ? size_ : 0);
    for (int hop = 0; hop < reducing_hops_ && stages_.is_on_a_rail(); ++hop) {
      const size_t end = landing(hop, pattern_.fan_out(level(hop))).offset;
      pipeline_.private_bytes = std::max(pipeline_.private_bytes, end);
    }
  }

  void round(size_t slab, int round, Steps& steps) const override {
    const int hop = member_.is_staged() ? round - 1 : round;
    if (hop < 0) {
      if (reducing_hops_ > 0) return stages_.share_terms(slab, {reduction_.input, reduction_.input}, steps);
      return stages_.share_input(slab, own_block(), own_, steps);
    }
    if (hop > hops_)
      return stages_.take_results(slab, gathers_ ? stages_.tiling().all() : own_block(), steps);
    if (stages_.is_on_a_rail()) {
      if (hop == 0 && reducing_hops_ > 0 && member_.is_staged()) reduce_on_host(slab, steps);
      if (hop > 0 && hop <= reducing_hops_) add_up(slab, hop - 1, steps);
      if (hop < reducing_hops_) {
        scatter(slab, hop, steps);
      } else if (hop < hops_) {
        gather(slab, hop - reducing_hops_ + swapped_, steps);
      }
    }
    if (hop == hops_ && member_.is_staged()) steps.barrier();
  }

  [[nodiscard]] LinkSet link_set() const override { return pattern_.link_set(rails_); }

  [[nodiscard]] std::vector<int> peers() const override {
    if (!stages_.is_on_a_rail()) return {};
    std::vector<int> found = pattern_.partners(member_.host);
    for (int& each : found) each = member_.peer_on(each);
    return found;
  }

 private:
  [[nodiscard]] Blocks own_block() const { return {member_.host, 1}; }
  /// The pattern's round for a reducing hop.
  [[nodiscard]] int level(int hop) const { return pattern_.rounds() - 1 - hop; }
  /// The blocks that this host adds up after the hop.
  [[nodiscard]] Blocks kept(int hop) const {
    return pattern_.held(member_.host, std::max(level(hop), swapped_));
  }
  /// Whether the hop carries single members' inputs. Those travel in their own type, with no loss.
  [[nodiscard]] bool carries_inputs(int hop) const { return hop == 0 && !member_.is_staged(); }
  [[nodiscard]] size_t wire_size(int hop) const { return carries_inputs(hop) ? size_ : work_size_; }

  [[nodiscard]] Address work(const Run& run) const { return {Space::kPrivate, run.in_tile * work_size_}; }
  [[nodiscard]] Address landing(int hop, int index) const {
    return landing_ + index * round_up(stages_.tiling().length(kept(hop)) * wire_size(hop), kCacheLine);
  }

  void reduce_on_host(size_t slab, Steps& steps) const {
    std::vector<Address> terms(member_.local_size());
    stages_.for_each_run(slab, stages_.tiling().all(), [&](const Run& run) {
      for (int local = 0; local < std::ssize(terms); ++local)
        terms[local] = stages_.term(local, member_.local, run, size_);
      terms[member_.local] = stages_.input(run.slice.first);
      steps.reduce(reduction_.first(), terms, run.slice.count, work(run));
    });
  }

  void scatter(size_t slab, int hop, Steps& steps) const {
    const int round = level(hop);
    const size_t size = wire_size(hop);
    for (int index = 0; index < pattern_.fan_out(round); ++index) {
      Pattern::Message out = pattern_.received(member_.host, round, staggered(round, index));
      Pattern::Message in = pattern_.sent(member_.host, round, index);
      if (round < swapped_) out.blocks = in.blocks = kept(hop);
      stages_.for_each_run(slab, out.blocks, [&](const Run& run) {
        steps.send(member_.peer_on(out.host),
                   carries_inputs(hop) ? stages_.input(run.slice.first) : work(run), run.slice.count * size);
      });
      const Address to = landing(hop, index);
      stages_.for_each_run(slab, in.blocks, [&](const Run& run) {
        steps.receive(member_.peer_on(in.host), to + run.in_blocks * size, run.slice.count * size);
      });
    }
  }

  /// Each host begins with the partner after it, so that they do not all send to the same one at once.
  [[nodiscard]] int staggered(int round, int index) const {
    return (pattern_.position(member_.host, round) + index) % pattern_.fan_out(round);
  }

  void add_up(size_t slab, int hop, Steps& steps) const {
    const int round = level(hop);
    const int messages = pattern_.fan_out(round);
    const Blocks all = kept(hop);
    const int in_last =
        round < swapped_ ? all.count : pattern_.sent(member_.host, round, messages - 1).blocks.count;
    const Blocks front{all.first, in_last};
    add_up(slab, hop, front, 0, messages, steps);
    if (in_last == all.count) return;
    add_up(slab, hop, {all.first + in_last, all.count - in_last}, stages_.tiling().length(front),
           messages - 1, steps);
  }

  /// `blocks` begin `skipped` elements into each of the first `messages`.
  void add_up(size_t slab, int hop, Blocks blocks, size_t skipped, int messages, Steps& steps) const {
    const bool is_last = hop + 1 == reducing_hops_;
    const Reduction& whole = reduction_;
    const Reduction from_inputs = is_last ? whole : whole.first();
    const Reduction step = carries_inputs(hop) ? from_inputs : (is_last ? whole.last() : whole.middle());
    // On the ring, each hop meets a block that this host has not added to yet.
    const bool meets_input = !member_.is_staged() && (hop == 0 || pattern_.kind() == LinkSet::Kind::kRing);
    const int own = pattern_.position(member_.host, level(hop));
    const size_t stride = landing(hop, 1).offset - landing_.offset;
    std::vector<Address> terms(messages + 1);
    stages_.for_each_run(slab, blocks, [&](const Run& run) {
      for (int index = 0; index < messages; ++index)
        terms[index < own ? index : index + 1] =
            landing_ + (index * stride + (skipped + run.in_blocks) * wire_size(hop));
      terms[own] = meets_input ? stages_.input(run.slice.first) : work(run);
      if (meets_input && !carries_inputs(hop) && !whole.first().is_plain()) {
        steps.reduce(whole.first(), {&terms[own], 1}, run.slice.count, work(run));
        terms[own] = work(run);
      }
      steps.reduce(step, terms, run.slice.count, is_last ? stages_.result(run) : work(run));
    });
  }

  void gather(size_t slab, int round, Steps& steps) const {
    const bool sends_input = round == 0 && reducing_hops_ == 0 && !member_.is_staged();
    for (int index = 0; index < pattern_.fan_out(round); ++index) {
      const Pattern::Message out = pattern_.sent(member_.host, round, staggered(round, index));
      const Pattern::Message in = pattern_.received(member_.host, round, index);
      stages_.for_each_run(slab, out.blocks, [&](const Run& run) {
        steps.send(member_.peer_on(out.host),
                   sends_input ? stages_.input(run.slice.first) : stages_.result(run),
                   run.slice.count * size_);
      });
      stages_.for_each_run(slab, in.blocks, [&](const Run& run) {
        steps.receive(member_.peer_on(in.host), stages_.result(run), run.slice.count * size_);
      });
    }
    if (!sends_input) return;
    stages_.for_each_run(slab, own_block(), [&](const Run& run) {
      steps.copy(stages_.input(run.slice.first), stages_.result(run), run.slice.count * size_);
    });
  }

  Member member_;
  Pattern pattern_;
  int rails_;
  int swapped_;
  int reducing_hops_;
  int hops_;
  bool gathers_;
  Reduction reduction_;
  size_t size_;
  size_t work_size_;
  HostStages stages_;
  Slice own_;
  Address landing_;
};

}  // namespace

std::unique_ptr<Schedule> allreduce(const Member& member, const PatternPlan& plan, const Reduction& reduction,
                                    size_t count) {
  HostStages stages(member, Tiling(count, plan.cut, member.layout.hosts()), plan.cut.rails,
                    {size_of(reduction.input), 0, {0, count}});
  return std::make_unique<ScatterGather>(member, plan, reduction, ScatterGather::Halves{true, true},
                                         std::move(stages));
}

std::unique_ptr<Schedule> reducescatter(const Member& member, const PatternPlan& plan,
                                        const Reduction& reduction, std::span<const size_t> offsets) {
  HostStages stages(member, Tiling(host_offsets(member.layout, offsets), plan.cut), plan.cut.rails,
                    {size_of(reduction.input), 0, between(offsets, member.index, member.index + 1)});
  return std::make_unique<ScatterGather>(member, plan, reduction, ScatterGather::Halves{true, false},
                                         std::move(stages));
}

std::unique_ptr<Schedule> allgather(const Member& member, const PatternPlan& plan,
                                    std::span<const size_t> offsets) {
  const Slice own = between(offsets, member.index, member.index + 1);
  HostStages stages(member, Tiling(host_offsets(member.layout, offsets), plan.cut), plan.cut.rails,
                    {1, own.first, {0, offsets.back()}});
  return std::make_unique<ScatterGather>(member, plan, Reduction{}, ScatterGather::Halves{false, true},
                                         std::move(stages), own);
}

}  // namespace roundel::collectives::schedules
