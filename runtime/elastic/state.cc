#include "runtime/elastic/state.h"

#include <array>
#include <exception>
#include <utility>

#include "common/concat.h"
#include "runtime/engine/own_operations.h"
#include "runtime/support/printable.h"

namespace roundel::runtime {
namespace {

/// A failure of one rank's own must not keep it from the vote that the others are waiting in.
class Setback {
 public:
  template <class Body>
  void attempt(Body body) {
    try {
      if (!error_) body();
    } catch (const std::exception& error) {
      error_ = std::current_exception();
      reason_ = printable(error.what(), 1000);
    }
  }

  /// For a vote that takes the highest: 0, or one more than the rank that failed.
  [[nodiscard]] uint64_t ballot(const Context& context) const {
    return error_ ? context.topology().rank() + 1 : 0;
  }

  /// Every rank learns the reason, since the first to exit may get the others stopped before they print
  /// theirs.
  void raise_if_any(uint64_t result, Context& context, const char* task) {
    if (result == 0) return;
    const int failed = static_cast<int>(result) - 1;
    try {
      broadcast_text(*context.sets().engine(0), "reason", reason_, failed);
    } catch (const Failure&) {
      reason_ = "its own error says why";
    }
    if (error_) std::rethrow_exception(error_);
    throw Failure(Failure::Kind::kMismatch, context.topology().describe(failed), " could not ", task,
                  " the state: ", reason_);
  }

 private:
  std::exception_ptr error_;
  std::string reason_;
};

}  // namespace

State::State(Worker& worker) : worker_(worker) {
  if (std::exchange(worker_.progress.keeps_state, true))
    refuse("this context has a state already; track everything in that one");
}

State::~State() {
  const bool is_first = worker_.context_if_any() != nullptr && worker_.rank_info().rank == 0;
  if (pool_.current != nullptr && is_first) checkpointer_.finish(*pool_.current, sequence());
  checkpointer_.await();  // The snapshots go first.
  worker_.progress = {};
}

void State::adopt(Snapshot& snapshot, Context& context, uint64_t number) {
  pool_.current = &snapshot;
  worker_.progress.commit = context.name_commit(number);
  worker_.progress.steps_lost = unsaved_steps_ = 0;
  const bool is_first = context.topology().rank() == 0;
  if (is_first) checkpointer_.write_if_due(snapshot, number);
  pool_.trim(is_first && checkpointer_.is_on());
}

SnapshotPool::Need State::prepare_to_save() {
  registry_.prepare();
  // Those streams are behind the step's collectives, so this seldom waits.
  worker_.context().gpu().synchronize();
  const Registry::Footprint footprint = registry_.footprint();
  return {footprint.gpu_bytes, footprint.gpu, has_trained_};
}

bool State::step(bool saves) {
  Context& context = worker_.context();
  Engine& world = *context.sets().engine(0);
  at_change_ = false;
  Setback setback;
  // Some programs commit before their first step.
  has_trained_ = has_trained_ || context.gpu().admitted() > admitted_at_sync_;
  Snapshot* snapshot = nullptr;
  if (saves) setback.attempt([&] { snapshot = &pool_.for_commit(prepare_to_save()); });
  std::array<uint64_t, 3> vote{setback.ballot(context), context.is_change_pending(), sequence()};
  reduce_numbers(world, saves ? "commit" : "check", ReduceOp::kMax, vote);
  has_trained_ = true;
  const auto& [failed, changes, newest] = vote;
  setback.raise_if_any(failed, context, "save");
  if (!saves) {
    ++unsaved_steps_;
    if (changes == 0) return false;
    return step(true);
  }

  // The live state is whole and voted for, so the older copy is no longer the only one.
  if (snapshot == pool_.current) {
    pool_.current = nullptr;
    worker_.progress.commit = {};
  }
  registry_.save(*snapshot);
  if (awaits_copies_) snapshot->gpu_buffer().await();
  adopt(*snapshot, context, newest + 1);
  return at_change_ = changes != 0;
}

void State::restore() {
  if (pool_.current != nullptr) registry_.load(*pool_.current);
}

void State::sync() {
  // Once a newcomer is admitted, the others wait for it.
  if (worker_.context_if_any() == nullptr) pool_.spare().warm_up(registry_.footprint().host_bytes);
  synchronise(false);
}

void State::recover() {
  bool rolls_back = !std::exchange(at_change_, false);
  if (rolls_back && pool_.current != nullptr) worker_.progress.steps_lost = unsaved_steps_ + 1;
  for (;; rolls_back = true) {
    // First, so that no peer of the old generation can still write into memory that it shares with us.
    worker_.rejoin();
    try {
      if (rolls_back) restore();
      return synchronise(pool_.current != nullptr);
    } catch (const Failure& failure) {
      if (failure.kind() != Failure::Kind::kAborted || !worker_.is_elastic()) throw;
    }
  }
}

State::SyncHeader State::make_header(bool at_commit, Snapshot*& source) {
  if (at_commit) {
    source = pool_.current;
    return {worker_.progress.commit, sequence()};
  }
  source = &pool_.spare();
  if (const std::optional<uint64_t> stored =
          pool_.current == nullptr ? checkpointer_.resume(*source) : std::nullopt) {
    registry_.load(*source);
    return {.sequence = *stored, .from_disk = 1};
  }
  pool_.provide(*source, prepare_to_save());
  registry_.save(*source);
  source->gpu_buffer().await();
  return {.sequence = pool_.current == nullptr ? 0 : sequence() + 1};
}

// `at_commit`: the live state is this worker's newest commit.
void State::synchronise(bool at_commit) {
  Context& context = worker_.context();
  Engine& world = *context.sets().engine(0);
  const uint64_t rank = context.topology().rank();
  at_change_ = false;
  Setback setback;
  SyncHeader header;
  Snapshot* snapshot = pool_.current;
  if (rank == 0) setback.attempt([&] { header = make_header(at_commit, snapshot); });
  if (rank == 0 && snapshot != nullptr) header.gpu_bytes = snapshot->gpu_bytes();
  header.has_trained = has_trained_ && snapshot != nullptr && snapshot->gpu_buffer().is_on_device();
  header.failed = setback.ballot(context);
  broadcast_bytes(world, "offer", std::as_writable_bytes(std::span(&header, 1)), 0);
  setback.raise_if_any(header.failed, context, "provide");

  const bool receives = rank != 0 && !(at_commit && header.id == worker_.progress.commit);
  transfer_.prepare(receives, registry_.footprint().gpu);
  if (receives) snapshot = &pool_.spare();
  transfer_.run(*snapshot, header.gpu_bytes, header.has_trained != 0);
  if (receives) setback.attempt([&] { registry_.load(*snapshot); });

  uint64_t failed = setback.ballot(context);
  reduce_numbers(world, "sync", ReduceOp::kMax, {&failed, 1});
  setback.raise_if_any(failed, context, "take");
  adopt(*snapshot, context, header.sequence);
  admitted_at_sync_ = context.gpu().admitted();
  const std::chrono::milliseconds nccl_time = transfer_.take_nccl_time();
  if (rank == 0) context.report_resumed({header.sequence, header.from_disk != 0, nccl_time});
}

}  // namespace roundel::runtime
