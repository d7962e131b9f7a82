#include "runtime/elastic/state.h"

#include <array>
#include <bit>
#include <cstddef>
#include <exception>
#include <utility>

#include "common/concat.h"
#include "runtime/engine/own_operations.h"
#include "runtime/support/printable.h"

namespace roundel::runtime {
namespace {

Worker& without_state(Worker& worker) {
  if (worker.progress.keeps_state) refuse("this context has a state already; track everything in that one");
  return worker;
}

/// One rank's, and after the vote the highest of each.
struct Ballots {
  uint64_t failed = 0;
  uint64_t is_any_well = 0;
  uint64_t changes = 0;
  uint64_t newest = 0;
  // For a partitioned state.
  uint64_t needs_plan = 0;
  uint64_t layout = 0;
  uint64_t inverted_layout = 0;
  uint64_t needs_copies = 0;
  uint64_t wants_checkpoint = 0;
  uint64_t is_writing = 0;

  void count(Engine& world, const char* name, bool has_parts) {
    auto numbers = std::bit_cast<std::array<uint64_t, sizeof(Ballots) / sizeof(uint64_t)>>(*this);
    const size_t used = has_parts ? numbers.size() : offsetof(Ballots, needs_plan) / sizeof(uint64_t);
    reduce_numbers(world, name, ReduceOp::kMax, std::span(numbers).first(used));
    *this = std::bit_cast<Ballots>(numbers);
  }
};

}  // namespace

/// A failure of one rank's own must not keep it from the vote that the others are waiting in.
class State::Setback {
 public:
  /// `task` completes "could not ... the state".
  Setback(State& state, Context& context, const char* task) : state_(state), context_(context), task_(task) {}

  template <class Body>
  void attempt(Body body) {
    try {
      if (!error_) body();
    } catch (const std::exception& error) {
      if (context_.abort_state().ended()) throw;
      error_ = std::current_exception();
      reason_ = printable(error.what(), 1000);
    }
  }

  /// For a vote that takes the highest: 0, or one more than the rank that failed.
  [[nodiscard]] uint64_t ballot() const { return error_ ? context_.topology().rank() + 1 : 0; }

  /// In an elastic job a rank that has failed leaves, if another is well. Otherwise every rank learns the
  /// reason, since the first to exit may get the others stopped before they print theirs.
  void raise_if_any(uint64_t result, bool is_any_well = true) {
    const bool leaves = state_.worker_.is_elastic() && is_any_well && context_.topology().size() > 1;
    context_.abort_state().set_error_was_anothers(result != 0 && !error_ && !leaves);
    if (result == 0) return;
    if (leaves && error_)
      state_.or_leave(AbortState::Cause::kOwnFault, task_, [this] { std::rethrow_exception(error_); });
    const int failed = static_cast<int>(result) - 1;
    try {
      broadcast_text(*context_.sets().engine(0), "reason", reason_, failed);
    } catch (const Failure&) {
      if (leaves) throw;
      reason_ = "its own error says why";
    }
    if (error_) std::rethrow_exception(error_);
    throw Failure(Failure::Kind::kMismatch, context_.topology().describe(failed), " could not ", task_,
                  " the state: ", reason_);
  }

 private:
  State& state_;
  Context& context_;
  const char* task_;
  std::exception_ptr error_;
  std::string reason_;
};

State::State(Worker& worker) : worker_(without_state(worker)) { worker_.progress.keeps_state = true; }

State::~State() {
  const Context* context = worker_.context_if_any();
  const bool holds_commit = checkpointer_.is_on() && pool_.current != nullptr && !worker_.was_dismissed();
  const bool is_rank_0 = holds_commit && worker_.rank_info().rank == 0;
  const bool may_be_last = context == nullptr || worker_.context().abort_state().ended();
  const bool writes = is_rank_0 || (holds_commit && parts_);
  if (writes) checkpointer_.finish();
  if (holds_commit && !writes && may_be_last) checkpointer_.offer_newest();
  checkpointer_.close();  // Before the snapshots go.
  if (is_rank_0 && (!worker_.is_elastic() || channel_.has_finished())) checkpointer_.release_folder();
  worker_.progress = {};
}

void State::or_leave(AbortState::Cause cause, const char* task, const std::function<void()>& body) {
  Context& context = worker_.context();
  try {
    body();
  } catch (const std::exception& error) {
    const auto* failure = dynamic_cast<const Failure*>(&error);
    if (setback_ || (failure != nullptr && failure->kind() == Failure::Kind::kAborted)) throw;
    setback_ = std::current_exception();
    context.abort_state().on_fault(concat(context.topology().describe(context.topology().rank()),
                                          " could not ", task, " the state: ", printable(error.what(), 1000)),
                                   cause);
    throw;
  }
}

void State::adopt(Snapshot& snapshot, Context& context, uint64_t number, bool writes_checkpoint) {
  pool_.current = &snapshot;
  context.note_commit(number);
  worker_.progress.commit = context.name_commit(number);
  worker_.progress.steps_lost = unsaved_steps_ = 0;
  if (parts_) parts_->list_in(worker_.progress);
  const bool writes_whole = !parts_ && context.topology().rank() == 0;
  parts_ ? checkpointer_.publish(snapshot, parts_->current(), writes_checkpoint)
         : checkpointer_.publish(snapshot, number, writes_whole);
  pool_.trim(writes_whole && checkpointer_.is_on());
  style_.is_in_place = snapshot.is_in_place();
}

SnapshotPool::Need State::prepare_to_save() {
  registry_.prepare();
  // Those streams are behind the step's collectives, so this seldom waits.
  worker_.context().gpu().synchronize();
  const Registry::Footprint footprint = registry_.footprint();
  return {footprint.gpu_bytes, footprint.gpu, has_trained_};
}

bool State::is_alone(Context& context, const char* title) {
  return context.is_alone() && worker_.with_newcomer([&](Newcomer& own) { own.note_run_alone(title); });
}

void State::note_step(Context& context) {
  const Clock::time_point began = std::exchange(step_began_, Clock::now());
  if (began == Clock::time_point()) return;
  context.step_rate().add(began, step_began_);
  channel_.note_step(std::chrono::duration_cast<std::chrono::milliseconds>(step_began_ - began));
}

bool State::step(bool saves) {
  require_no_update();
  Context& context = worker_.context();
  if (is_alone(context, "the state's commit")) return false;
  Decision decision = vote(context, saves ? Motion::kCopy : Motion::kCheck, sequence() + 1);
  if (saves) save(context, decision);
  note_step(context);
  if (saves) return at_change_ = decision.changes;
  ++unsaved_steps_;
  if (!decision.changes) return false;
  decision = vote(context, Motion::kCopy, sequence() + 1);
  save(context, decision);
  return at_change_ = decision.changes;
}

State::Decision State::vote(Context& context, Motion motion, uint64_t number) {
  const bool saves = motion != Motion::kCheck;
  const bool has_parts = parts_ && saves;
  if (has_parts && !parts_->sequence && !loader_)
    refuse("the state has had no sync yet; call that before the first commit");
  at_change_ = false;
  if (checkpointer_.is_on())
    or_leave(AbortState::Cause::kFatal, "store", [this] { checkpointer_.before_vote(); });
  Setback setback(*this, context, "save");
  // Some programs commit before their first step.
  has_trained_ = has_trained_ || context.gpu().admitted() > admitted_at_sync_;
  Decision decision;
  if (saves) setback.attempt([&] { decision.need = prepare_to_save(); });
  if (motion == Motion::kCopy) setback.attempt([&] { decision.snapshot = &pool_.for_commit(decision.need); });

  Ballots ballots{setback.ballot(), setback.ballot() == 0, context.is_change_pending(), sequence()};
  for (bool plans = has_parts && !parts_->has_plan(context);; plans = true) {
    if (has_parts) {
      if (plans) parts_->plan(context);
      const bool fits = parts_->fits_plan();
      if (fits) setback.attempt([&] { parts_->stage(); });
      or_leave(AbortState::Cause::kOwnFault, "copy", [&] {
        parts_->exchange(context, context.name_commit(number), fits && setback.ballot() == 0);
      });
      const auto [wants_checkpoint, is_writing] = checkpointer_.ballot(context.topology().rank() == 0);
      const uint64_t layout = registry_.layout_hash();
      ballots = {setback.ballot(),
                 setback.ballot() == 0,
                 context.is_change_pending(),
                 sequence(),
                 !fits,
                 layout,
                 ~layout,
                 style_.wants_copies || !registries_.shards.is_empty(),
                 wants_checkpoint,
                 is_writing};
    }
    ballots.count(*context.sets().engine(0), saves ? "commit" : "check", has_parts);
    has_trained_ = has_trained_ || !loader_;
    if (has_parts && ballots.failed != 0) parts_->staged().id = {};
    setback.raise_if_any(ballots.failed, ballots.is_any_well != 0);
    if (ballots.needs_plan == 0) break;
  }
  decision.changes = ballots.changes != 0;
  decision.number = parts_ ? number : ballots.newest + 1;
  if (!has_parts) return decision;

  if (ballots.layout != ~ballots.inverted_layout) {
    parts_->staged().id = {};
    throw Failure(Failure::Kind::kMismatch,
                  "the ranks' replicated tensors differ in their names, types or shapes; track what only "
                  "some ranks have "
                  "as a shard, or per rank");
  }
  needs_copies_ = ballots.needs_copies != 0;
  // An update then commits at its end.
  if (needs_copies_ && motion == Motion::kInPlace && !loader_) {
    parts_->staged().id = {};
    return decision;
  }
  decision.writes_checkpoint = ballots.wants_checkpoint != 0 && ballots.is_writing == 0;
  parts_->promote();
  parts_->sequence = number;
  return decision;
}

void State::save(Context& context, Decision& decision) {
  Snapshot*& snapshot = decision.snapshot;
  or_leave(AbortState::Cause::kOwnFault, "save", [&] {
    // The launcher may have asked for the current one meanwhile.
    while (snapshot == nullptr || (snapshot == pool_.current && !checkpointer_.withdraw()))
      snapshot = &pool_.for_commit(decision.need);
    // The live state is whole and voted for, so the older copy is no longer the only one.
    if (snapshot == pool_.current) {
      pool_.current = nullptr;
      worker_.progress.commit = {};
    }
    registry_.save(*snapshot);
    if (awaits_copies_) snapshot->gpu_buffer().await();
  });
  adopt(*snapshot, context, decision.number, decision.writes_checkpoint);
}

void State::restore() {
  require_no_update();
  if (pool_.current == nullptr) return;
  registry_.load(*pool_.current);
  if (!parts_ || parts_->current().id != worker_.progress.commit) return;
  registries_.per_rank.load(parts_->current().parts[0].per_rank);
  registries_.shards.load(parts_->current().parts[0].shards);
}

void State::sync() {
  if (parts_) return sync_parts();
  const bool is_newcomer = worker_.context_if_any() == nullptr;
  // Once a newcomer is admitted, the others wait for it.
  if (is_newcomer) pool_.spare().warm_up(registry_.footprint().host_bytes);
  if (!is_alone(worker_.context_for_sync(), "the state's sync")) synchronise(nullptr, is_newcomer);
}

void State::recover() {
  if (setback_) std::rethrow_exception(setback_);
  while (parts_) {
    join(true);
    try {
      return sync_parts();
    } catch (const Failure& failure) {
      if (failure.kind() != Failure::Kind::kAborted || !worker_.is_elastic()) throw;
    }
  }
  Survivor survivor{.has_rolled_back = !std::exchange(at_change_, false)};
  if (survivor.has_rolled_back && pool_.current != nullptr) worker_.progress.steps_lost = unsaved_steps_ + 1;
  for (;; survivor.has_rolled_back = true) {
    // First, so that no peer of the old generation can still write into memory that it shares with us.
    worker_.rejoin();
    if (is_alone(worker_.context(), "the state's recovery")) return;
    try {
      if (pool_.current == nullptr) return synchronise(nullptr, true);
      const auto roll_back = [&] {
        if (survivor.has_rolled_back) restore();
      };
      or_leave(AbortState::Cause::kOwnFault, "restore", [&] {
        if (worker_.rank_info().size == 1) return roll_back();
        survivor.checksums = Checksums::of(*pool_.current, roll_back);
      });
      return synchronise(&survivor, true);
    } catch (const Failure& failure) {
      if (failure.kind() != Failure::Kind::kAborted || !worker_.is_elastic()) throw;
    }
  }
}

State::SyncHeader State::make_header(const Survivor* survivor, Snapshot*& source) {
  if (survivor != nullptr) {
    source = pool_.current;
    return {worker_.progress.commit, sequence(), survivor->checksums.layout, survivor->checksums.contents};
  }
  source = &pool_.spare();
  std::optional<uint64_t> stored;
  or_leave(AbortState::Cause::kFatal, "resume", [&] {
    if (pool_.current != nullptr) return;
    stored = checkpointer_.resume([&](const checkpoint::Reader& reader) {
      source->lay_out(reader.entries());
      // This job may have no GPU.
      source->provide_on_host();
      reader.read_all([&](size_t number) { return source->contents(source->entries()[number]); });
    });
    if (stored) registry_.load(*source);
  });
  if (stored) return {.sequence = *stored, .from_disk = 1};
  pool_.provide(*source, prepare_to_save());
  registry_.save(*source);
  source->gpu_buffer().await();
  return {.sequence = pool_.current == nullptr ? 0 : sequence() + 1};
}

// `survivor` is null unless the live state is this worker's newest commit.
void State::synchronise(const Survivor* survivor, bool follows_change) {
  using Need = Transfer::Need;
  Context& context = worker_.context();
  Engine& world = *context.sets().engine(0);
  const uint64_t rank = context.topology().rank();
  at_change_ = false;
  Setback providing(*this, context, "provide");
  SyncHeader header;
  Snapshot* snapshot = pool_.current;
  if (rank == 0) providing.attempt([&] { header = make_header(survivor, snapshot); });
  if (rank == 0 && snapshot != nullptr) header.gpu_bytes = snapshot->gpu_bytes();
  header.has_trained = has_trained_ && snapshot != nullptr && snapshot->gpu_buffer().is_on_device();
  header.failed = providing.ballot();
  broadcast_bytes(world, "offer", std::as_writable_bytes(std::span(&header, 1)), 0);
  providing.raise_if_any(header.failed);

  Need need = rank == 0 ? Need::kNothing : Need::kAll;
  if (survivor != nullptr && header.id == worker_.progress.commit &&
      header.layout == survivor->checksums.layout)
    need = header.contents == survivor->checksums.contents ? Need::kNothing : Need::kDifferences;
  Setback taking(*this, context, "take");
  or_leave(AbortState::Cause::kOwnFault, "take", [&] {
    transfer_.prepare(need, registry_.footprint().gpu);
    if (need == Need::kAll) snapshot = &pool_.spare();
    transfer_.run(*snapshot, header.gpu_bytes, header.has_trained != 0);
  });
  // The program's objects may have to see all of the state, though only a part of it is new.
  if (need == Need::kAll || (need == Need::kDifferences && !survivor->has_rolled_back))
    taking.attempt([&] { registry_.load(*snapshot); });
  if (transfer_.any_differs()) {
    send_differences(
        world, *snapshot, need == Need::kAll ? std::vector<uint64_t>() : survivor->checksums.entries,
        [&](const auto& entry, auto bytes) { taking.attempt([&] { registry_.load(entry, bytes); }); });
  }

  std::array<uint64_t, 2> ballots{taking.ballot(), follows_change};
  reduce_numbers(world, "sync", ReduceOp::kMax, ballots);
  taking.raise_if_any(ballots[0]);
  needs_reset_ = ballots[1] != 0;
  adopt(*snapshot, context, header.sequence);
  conclude_sync(context, header.from_disk != 0);
}

void State::conclude_sync(Context& context, bool is_from_disk) {
  admitted_at_sync_ = context.gpu().admitted();
  step_began_ = Clock::now();
  const std::chrono::milliseconds nccl_time = transfer_.take_nccl_time();
  if (context.topology().rank() == 0)
    context.report_resumed({sequence(), is_from_disk, nccl_time, parts_.has_value()});
}

}  // namespace roundel::runtime
