#include "bench/simulator/checker.h"

#include <algorithm>
#include <tuple>

#include "bench/simulator/memory.h"
#include "common/concat.h"

namespace roundel::simulator {
namespace {

struct Turn {
  size_t slab;
  int round;
  size_t next;  ///< The next turn with the same place in the window, which waits for this one's transfers.
};

std::vector<Turn> turns_of(const Pipeline& pipeline) {
  const size_t all = pipeline.slabs * pipeline.rounds;
  const size_t slots = slots_of(pipeline);
  std::vector<Turn> turns;
  std::vector<size_t> latest(slots, all);
  for (RoundOrder order(pipeline); !order.is_done(); order.advance()) {
    size_t& before = latest[order.slab() % slots];
    Turn due{order.slab() % slots, 0, 0};
    if (before != all) {
      turns[before].next = turns.size();
      due = turns[before];
      if (++due.round == pipeline.rounds) due = {due.slab + slots, 0, 0};
    }
    if (order.slab() != due.slab || order.round() != due.round || turns.size() == all)
      throw Fault("the RoundOrder mixes the slabs that share memory");
    before = turns.size();
    turns.push_back({order.slab(), order.round(), all});
  }
  if (turns.size() != all) throw Fault("the RoundOrder leaves out rounds");
  return turns;
}

Checker::Usage usage_of(const Layout& layout, std::span<const std::unique_ptr<Schedule>> schedules) {
  const Pipeline& first = schedules[0]->pipeline();
  if (first.slabs == 0 || first.rounds < 1 || first.window < 1) throw Fault("the pipeline is empty");
  Checker::Usage usage;
  for (int member = 0; member < layout.size(); ++member) {
    const Pipeline& own = schedules[member]->pipeline();
    const Pipeline& leaders = schedules[layout.leader(layout.host_of(member))]->pipeline();
    if (std::tie(own.slabs, own.rounds, own.window, own.shared_bytes) !=
        std::tie(first.slabs, first.rounds, first.window, leaders.shared_bytes))
      throw Fault(concat("member ", member, " has another pipeline than the others"));
    const auto whole = [&](size_t bytes) { return slots_of(own) * round_up(bytes, kCacheLine); };
    usage.private_bytes = std::max(usage.private_bytes, whole(own.private_bytes));
    usage.shared_bytes = std::max(usage.shared_bytes, whole(own.shared_bytes));
  }
  if (slots_of(first) > Pipeline::kLargestWindow) throw Fault("the window is too large");
  if (usage.shared_bytes > Pipeline::shared_limit(layout))
    throw Fault(concat("a host needs ", usage.shared_bytes, " bytes of shared memory, beyond the limit"));
  return usage;
}

/// One collective on all members.
class SymbolicRun {
 public:
  SymbolicRun(const Layout& layout, std::span<const std::unique_ptr<Schedule>> schedules,
              const Links::Peers& peers, const Contract& contract)
      : layout_(layout),
        schedules_(schedules),
        peers_(peers),
        contract_(contract),
        type_(contract.reduction ? contract.reduction->input : DataType::kUint8),
        slots_(slots_of(schedules[0]->pipeline())) {
    for (int member = 0; member < layout.size(); ++member) {
      const Buffers buffers = contract.buffers(member);
      const Pipeline& pipeline = schedules[member]->pipeline();
      Rank& rank = ranks_.emplace_back(Rank{{buffers.input_bytes, false},
                                            {buffers.output_bytes, false},
                                            buffers.in_place,
                                            std::vector(slots_, Memory(pipeline.private_bytes, false))});
      const size_t at = buffers.in_place.value_or(0);
      (buffers.in_place ? rank.output : rank.input)
          .values()
          .assign({at, buffers.input_bytes},
                  Value::input(contract.reduction ? member : 0, type_, buffers.input_origin - at));
      if (member == layout.leader(layout.host_of(member)))
        shared_.insert(shared_.end(), slots_, Shared{{pipeline.shared_bytes, true}});
    }
  }

  /// Returns the bytes that were sent.
  size_t take_turns() {
    const std::vector<Turn> turns = turns_of(schedules_[0]->pipeline());
    for (size_t index = 0; index < turns.size(); ++index) {
      turn_ = turns[index];
      try {
        for (int host = 0; host < layout_.hosts(); ++host) take_turn(host, index);
        deliver();
      } catch (const Fault& fault) {
        throw Fault(
            concat("member ", member_, ", slab ", turn_.slab, ", round ", turn_.round, ": ", fault.what()));
      }
    }
    return sent_bytes_;
  }

  void check_results() {
    Value wanted = Value::input(0, type_, 0);
    if (contract_.reduction) {
      std::vector<Value> terms(layout_.size());
      for (int member = 0; member < layout_.size(); ++member) terms[member] = Value::input(member, type_, 0);
      wanted = combine(*contract_.reduction, *contract_.reduction, terms);
    }
    for (int member = 0; member < layout_.size(); ++member) {
      try {
        check_output(member, wanted);
      } catch (const Fault& fault) {
        throw Fault(concat("member ", member, ", byte ", checked_, " of the output: ", fault.what()));
      }
    }
  }

 private:
  struct Rank {
    Memory input;
    Memory output;
    std::optional<size_t> in_place;
    std::vector<Memory> own;  ///< By slot.
  };
  struct Shared {
    Memory memory;
    int barriers = 0;
  };
  struct Range {
    Memory* memory;
    Slice bytes;

    [[nodiscard]] bool is(const Range& other) const {
      return memory == other.memory && bytes.first == other.bytes.first && bytes.count == other.bytes.count;
    }
    [[nodiscard]] bool overlaps(const Range& other) const {
      return memory == other.memory && bytes.within(other.bytes).count != 0;
    }
  };
  struct Transfer {
    std::pair<int, int> link;  ///< From, to.
    Range range;
  };

  void take_turn(int host, size_t index) {
    host_ = &shared_[host * slots_ + turn_.slab % slots_];
    if (turn_.round == 0) host_->memory.clear();
    bool meets = false;
    for (member_ = layout_.leader(host); member_ < layout_.leader(host + 1); ++member_) {
      if (turn_.round == 0) ranks_[member_].own[turn_.slab % slots_].clear();
      const std::span<const Step> steps = recorder_.record(*schedules_[member_], turn_.slab, turn_.round);
      const auto barriers = std::ranges::count(steps, Step::Kind::kBarrier, &Step::kind);
      if (member_ == layout_.leader(host)) meets = barriers != 0;
      if (barriers != (meets ? 1 : 0))
        throw Fault("deadlock: the host's members do not all come to one barrier");
      if (meets && is_last_round()) throw Fault("there is a barrier in the last round");
      if (meets && layout_.host_size(host) > 1 && schedules_[member_]->pipeline().shared_bytes == 0)
        throw Fault("there is a barrier without shared memory");
      Access local{member_, index, 0, host_->barriers, host_->barriers};
      const Access transfer{member_, index, turn_.next, host_->barriers, host_->barriers + (meets ? 1 : 0)};
      for (const Step& step : steps) {
        if (step.kind == Step::Kind::kBarrier) ++local.barriers_come;
        if (step.kind == Step::Kind::kCopy) copy(step, local);
        if (step.kind == Step::Kind::kReduce) reduce(step, local);
        if (step.kind == Step::Kind::kSend || step.kind == Step::Kind::kReceive) begin(step, transfer);
      }
    }
    if (meets) ++host_->barriers;
  }

  [[nodiscard]] bool is_last_round() const { return turn_.round + 1 == schedules_[0]->pipeline().rounds; }

  [[nodiscard]] Range range(Address address, size_t bytes) {
    Rank& rank = ranks_[member_];
    if (address.space == Space::kShared) return {&host_->memory, {address.offset, bytes}};
    if (address.space == Space::kPrivate) return {&rank.own[turn_.slab % slots_], {address.offset, bytes}};
    if (address.space == Space::kOutput) return {&rank.output, {address.offset, bytes}};
    return {rank.in_place ? &rank.output : &rank.input, {address.offset + rank.in_place.value_or(0), bytes}};
  }

  [[nodiscard]] Range target(Address address, size_t bytes) {
    if (address.space == Space::kInput) throw Fault("it writes the input");
    return range(address, bytes);
  }

  void move_values(const Range& from, const Range& to) {
    pieces_.clear();
    from.memory->values().for_each(from.bytes, [&](Slice part, const Value& value) {
      pieces_.emplace_back(Slice{part.first - from.bytes.first + to.bytes.first, part.count},
                           value.moved(from.bytes.first, to.bytes.first));
    });
    for (const auto& [part, value] : pieces_) to.memory->values().assign(part, value);
  }

  void copy(const Step& step, const Access& access) {
    const Range from = range(step.from, step.length);
    const Range to = target(step.to, step.length);
    if (to.is(from)) return;
    if (to.overlaps(from)) throw Fault("a copy overlaps its source");
    from.memory->note_read(from.bytes, access);
    to.memory->note_write(to.bytes, access);
    move_values(from, to);
  }

  void reduce(const Step& step, const Access& access) {
    if (!contract_.reduction) throw Fault("it reduces where it should copy");
    const size_t in_size = size_of(step.reduction.input);
    const size_t out_size = size_of(step.reduction.output);
    const Range to = target(step.to, step.length * out_size);
    sources_.clear();
    for (const Address address : recorder_.sources(step)) {
      const Range& from = sources_.emplace_back(range(address, step.length * in_size));
      if (to.overlaps(from) && !to.is(from)) throw Fault("a sum overlaps one of its sources in part");
      if (from.bytes.first % in_size != 0 || to.bytes.first % out_size != 0) throw Fault("it is misaligned");
      from.memory->note_read(from.bytes, access);
    }
    to.memory->note_write(to.bytes, access);
    for (size_t done = 0; done < step.length;) {
      size_t count = step.length - done;
      terms_.clear();
      for (const Range& from : sources_) {
        const size_t at = from.bytes.first + done * in_size;
        const auto [value, bytes] = from.memory->values().at(at);
        terms_.push_back(value.moved(at, 0));
        count = std::min(count, bytes / in_size);
      }
      if (count == 0) throw Fault("an element is made of pieces of two");
      const size_t at = to.bytes.first + done * out_size;
      to.memory->values().assign({at, count * out_size},
                                 combine(*contract_.reduction, step.reduction, terms_).moved(0, at));
      done += count;
    }
  }

  void begin(const Step& step, const Access& access) {
    if (step.length == 0) return;
    if (!std::ranges::binary_search(peers_[member_], step.peer))
      throw Fault(concat("peers() lacks member ", step.peer));
    const bool sends = step.kind == Step::Kind::kSend;
    const Range bytes = sends ? range(step.from, step.length) : target(step.to, step.length);
    // The barrier that frees the memory for the next slab does not wait for it.
    if (bytes.memory == &host_->memory && is_last_round())
      throw Fault("a transfer in the last round uses shared memory");
    if (sends) {
      bytes.memory->note_read(bytes.bytes, access);
      sends_.push_back({{member_, step.peer}, bytes});
    } else {
      bytes.memory->note_write(bytes.bytes, access);
      receives_.push_back({{step.peer, member_}, bytes});
    }
  }

  void deliver() {
    std::ranges::stable_sort(sends_, {}, &Transfer::link);
    std::ranges::stable_sort(receives_, {}, &Transfer::link);
    const auto [send, receive] =
        std::ranges::mismatch(sends_, receives_, {}, &Transfer::link, &Transfer::link);
    if (receive != receives_.end() && (send == sends_.end() || receive->link < send->link)) {
      member_ = receive->link.second;
      throw Fault(concat("deadlock: member ", receive->link.first, " sends nothing for its receive"));
    }
    if (send != sends_.end()) {
      member_ = send->link.first;
      throw Fault(concat("member ", send->link.second, " has no receive for its send"));
    }
    for (size_t index = 0; index < sends_.size(); ++index) {
      const Range& from = sends_[index].range;
      const Range& to = receives_[index].range;
      member_ = sends_[index].link.first;
      if (from.bytes.count != to.bytes.count)
        throw Fault(concat("it sends ", from.bytes.count, " bytes to a receive of ", to.bytes.count));
      move_values(from, to);
      sent_bytes_ += from.bytes.count;
    }
    sends_.clear();
    receives_.clear();
  }

  void check_output(int member, Value wanted) {
    const Buffers buffers = contract_.buffers(member);
    const IntervalMap<Value>& output = ranks_[member].output.values();
    checked_ = 0;
    const auto require_untouched_until = [&](size_t end) {
      output.for_each({checked_, end - checked_}, [](Slice, const Value& found) {
        if (found.terms != 0) throw Fault("it is written, though it is no part of the result");
      });
    };
    for (const auto& [bytes, origin] : buffers.result) {
      require_untouched_until(bytes.first);
      wanted.shift = origin - bytes.first;
      output.for_each(bytes, [&](Slice part, const Value& found) {
        checked_ = part.first;
        require_result(found, wanted);
        if (contract_.in_order && found.order != wanted.order) throw Fault("it is not added in rank order");
        if (contract_.reduction) require_one_order({part.first + found.shift, part.count}, found.order);
      });
      checked_ = bytes.end();
    }
    require_untouched_until(buffers.output_bytes);
  }

  void require_one_order(Slice bytes, uint64_t order) {
    bool is_new = false;
    orders_.for_each(bytes, [&](Slice, uint64_t known) {
      if (known != 0 && known != order) throw Fault("another member has added it in another order");
      is_new = is_new || known == 0;
    });
    if (is_new) orders_.assign(bytes, order);
  }

  const Layout& layout_;
  std::span<const std::unique_ptr<Schedule>> schedules_;
  const Links::Peers& peers_;
  const Contract& contract_;
  DataType type_;
  size_t slots_;
  std::vector<Rank> ranks_;
  std::vector<Shared> shared_;    ///< By host and slot.
  IntervalMap<uint64_t> orders_;  ///< Of the result's bytes.
  size_t sent_bytes_ = 0;

  // Where the run is.
  Turn turn_{};
  Shared* host_ = nullptr;
  int member_ = 0;
  size_t checked_ = 0;
  std::vector<Transfer> sends_;
  std::vector<Transfer> receives_;

  // Kept for their memory.
  Recorder recorder_;
  std::vector<Range> sources_;
  std::vector<Value> terms_;
  std::vector<std::pair<Slice, Value>> pieces_;
};

}  // namespace

Checker::Usage Checker::check(const Schedules& schedules, const Contract& contract) {
  std::vector<std::unique_ptr<Schedule>> all(layout_.size());
  for (int member = 0; member < layout_.size(); ++member) all[member] = schedules(member);
  Usage usage = usage_of(layout_, all);
  SymbolicRun run(layout_, all, links_.add(all), contract);
  usage.sent_bytes = run.take_turns();
  run.check_results();
  return usage;
}

}  // namespace roundel::simulator
