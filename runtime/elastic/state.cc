#include "runtime/elastic/state.h"

#include <array>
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
  if (is_rank_0) checkpointer_.finish();
  if (holds_commit && !is_rank_0 && may_be_last) checkpointer_.offer_newest();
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

void State::adopt(Snapshot& snapshot, Context& context, uint64_t number) {
  pool_.current = &snapshot;
  worker_.progress.commit = context.name_commit(number);
  worker_.progress.steps_lost = unsaved_steps_ = 0;
  const bool is_rank_0 = context.topology().rank() == 0;
  checkpointer_.publish(snapshot, number, is_rank_0);
  pool_.trim(is_rank_0 && checkpointer_.is_on());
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

bool State::step(bool saves) {
  Context& context = worker_.context();
  if (is_alone(context, "the state's commit")) return false;
  const bool changes = vote(context, saves);
  const Clock::time_point began = std::exchange(step_began_, Clock::now());
  if (began != Clock::time_point()) {
    context.step_rate().add(began, step_began_);
    channel_.note_step(std::chrono::duration_cast<std::chrono::milliseconds>(step_began_ - began));
  }
  if (!saves) ++unsaved_steps_;
  return at_change_ = saves || !changes ? changes : vote(context, true);
}

// Returns whether the members are to change.
bool State::vote(Context& context, bool saves) {
  at_change_ = false;
  if (checkpointer_.is_on())
    or_leave(AbortState::Cause::kFatal, "store", [this] { checkpointer_.before_vote(); });
  Setback setback(*this, context, "save");
  // Some programs commit before their first step.
  has_trained_ = has_trained_ || context.gpu().admitted() > admitted_at_sync_;
  SnapshotPool::Need need;
  Snapshot* snapshot = nullptr;
  if (saves) setback.attempt([&] { snapshot = &pool_.for_commit(need = prepare_to_save()); });
  std::array<uint64_t, 4> ballots{setback.ballot(), setback.ballot() == 0, context.is_change_pending(),
                                  sequence()};
  reduce_numbers(*context.sets().engine(0), saves ? "commit" : "check", ReduceOp::kMax, ballots);
  has_trained_ = true;
  const auto [failed, is_any_well, changes, newest] = ballots;
  setback.raise_if_any(failed, is_any_well != 0);
  if (!saves) return changes != 0;

  or_leave(AbortState::Cause::kOwnFault, "save", [&] {
    // The launcher may have asked for the current one meanwhile.
    while (snapshot == pool_.current && !checkpointer_.withdraw()) snapshot = &pool_.for_commit(need);
    // The live state is whole and voted for, so the older copy is no longer the only one.
    if (snapshot == pool_.current) {
      pool_.current = nullptr;
      worker_.progress.commit = {};
    }
    registry_.save(*snapshot);
    if (awaits_copies_) snapshot->gpu_buffer().await();
  });
  adopt(*snapshot, context, newest + 1);
  return changes != 0;
}

void State::restore() {
  if (pool_.current != nullptr) registry_.load(*pool_.current);
}

void State::sync() {
  const bool is_newcomer = worker_.context_if_any() == nullptr;
  // Once a newcomer is admitted, the others wait for it.
  if (is_newcomer) pool_.spare().warm_up(registry_.footprint().host_bytes);
  if (!is_alone(worker_.context_for_sync(), "the state's sync")) synchronise(nullptr, is_newcomer);
}

void State::recover() {
  if (setback_) std::rethrow_exception(setback_);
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
    if (pool_.current == nullptr && (stored = checkpointer_.resume(*source))) registry_.load(*source);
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
  admitted_at_sync_ = context.gpu().admitted();
  step_began_ = Clock::now();
  const std::chrono::milliseconds nccl_time = transfer_.take_nccl_time();
  if (rank == 0) context.report_resumed({header.sequence, header.from_disk != 0, nccl_time});
}

}  // namespace roundel::runtime
