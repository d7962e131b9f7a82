// What State does only if it is partitioned.
#include <cstdio>
#include <utility>

#include "runtime/elastic/state.h"
#include "runtime/support/printable.h"

namespace roundel::runtime {

void State::require_partitioned(const char* call) const {
  if (!parts_) refuse(call, " is for a partitioned state; call roundel_state_join first");
}

void State::require_no_update() const {
  if (update_) refuse("an update of the state is under way, which makes its own commit; end it first");
}

void State::join(bool rejoins) {
  if (setback_) std::rethrow_exception(setback_);
  require_no_update();
  if (!parts_ && pool_.current != nullptr)
    refuse("roundel_state_join must come before the state's first sync");
  if (!parts_) parts_.emplace(registries_);
  worker_.progress.keeps_ranks = true;
  loader_.reset();
  const bool is_planned = std::exchange(at_change_, false);
  Context* context = worker_.context_if_any();
  if (rejoins || is_planned || context == nullptr || context->abort_state().ended()) {
    if (!is_planned && pool_.current != nullptr && worker_.progress.steps_lost == 0)
      worker_.progress.steps_lost = unsaved_steps_ + 1;
    worker_.rejoin();
  }
  if (!is_in_place()) return;
  const PartLoader::Style style = style_;
  or_leave(AbortState::Cause::kOwnFault, "copy", [this] { detach(true); });
  style_ = style;
}

void State::load_objects() {
  require_partitioned("roundel_state_load_objects");
  require_no_update();
  Context& context = worker_.context_for_sync();
  if (context.is_alone()) return;
  if (!loader_) {
    if (is_in_place()) join();
    loader_.emplace(context, PartLoader::Means{registries_, *parts_, pool_, transfer_, checkpointer_, style_,
                                               worker_.progress});
  }
  or_leave(AbortState::Cause::kFatal, "restore", [this] { loader_->find(); });
  or_leave(AbortState::Cause::kOwnFault, "take", [this] { loader_->load_objects(); });
  is_new_rank_ = loader_->is_new_rank();
}

void State::load_tensors() {
  load_objects();
  if (loader_) or_leave(AbortState::Cause::kOwnFault, "take", [this] { loader_->load_tensors(); });
}

// Its commit gives the parts their buddies in this generation.
void State::sync_parts() {
  load_tensors();
  Context& context = worker_.context();
  if (is_alone(context, "the state's sync")) return;
  PartLoader& loader = loader_.value();
  if (loader.is_fresh()) or_leave(AbortState::Cause::kOwnFault, "take", [&] { loader.spread_fresh(); });
  Decision decision = vote(context, style_.is_in_place ? Motion::kInPlace : Motion::kCopy, loader.sequence());
  const bool is_from_disk = loader.is_from_disk();
  needs_reset_ = loader.follows_change();
  loader_.reset();
  if (style_.is_in_place && !needs_copies_) {
    drop_commit_for(decision);
    or_leave(AbortState::Cause::kOwnFault, "save", [&] { registry_.save_in_place(*decision.snapshot); });
    adopt(*decision.snapshot, context, decision.number, decision.writes_checkpoint);
  } else {
    save(context, decision);
  }
  conclude_sync(context, is_from_disk);
}

void State::drop_commit_for(Decision& decision) {
  (void)checkpointer_.withdraw();
  worker_.progress.commit = {};
  decision.snapshot = &pool_.without_copies();
}

void State::begin_update() {
  require_partitioned("roundel_state_begin_update");
  require_no_update();
  Context& context = worker_.context();
  Decision decision;
  if (!needs_copies_ && !context.is_alone()) {
    decision = vote(context, Motion::kInPlace, sequence() + 1);
    needs_copies_ ? or_leave(AbortState::Cause::kOwnFault, "copy", [this] { detach(true); })
                  : drop_commit_for(decision);
  }
  update_ = decision;
}

bool State::end_update(bool is_complete) {
  if (!update_) refuse("no update of the state is under way");
  Decision decision = *std::exchange(update_, std::nullopt);
  if (decision.snapshot == nullptr) return is_complete && step(true);
  Context& context = worker_.context();
  if (!is_complete) {
    checkpointer_.retract();
    try {
      or_leave(AbortState::Cause::kOwnFault, "update",
               [] { refuse("its program failed in the middle of the changes"); });
    } catch (const Failure&) {
      // The program has an error of its own to report.
    }
    return false;
  }
  or_leave(AbortState::Cause::kOwnFault, "save", [&] {
    const std::string changed = parts_->refresh_per_rank();
    if (!changed.empty() && !std::exchange(style_.wants_copies, true)) {
      std::fprintf(stderr,
                   "roundel: the per-rank entry %s has changed within an update, after its copy had left for "
                   "another host, so updates copy the whole state from now on; to spare that, change it "
                   "before the update\n",
                   in_quotes(changed).c_str());
    }
    registry_.prepare(false);
    registry_.save_in_place(*decision.snapshot);
  });
  adopt(*decision.snapshot, context, decision.number, decision.writes_checkpoint);
  note_step(context);
  return at_change_ = decision.changes;
}

void State::detach(bool is_intact) {
  require_no_update();
  if (!is_in_place()) return;
  style_ = {.is_in_place = false, .wants_copies = true};
  if (!is_intact) {
    checkpointer_.retract();
    pool_.current = nullptr;
    worker_.progress.commit = {};
    return;
  }
  pool_.copy_current();
  if (parts_->current().id != worker_.progress.commit) return checkpointer_.retract();
  (void)checkpointer_.withdraw();
  checkpointer_.publish(*pool_.current, parts_->current(), false);
}

}  // namespace roundel::runtime
