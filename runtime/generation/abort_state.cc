#include "runtime/generation/abort_state.h"

#include <chrono>

#include "common/concat.h"

namespace roundel::runtime {
namespace {

// A dying peer's connections close a moment before its agent's account of the death arrives.
constexpr std::chrono::seconds kWaitForAccount{2};

}  // namespace

AbortState::AbortState(const Topology& topology, Hooks hooks)
    : topology_(topology), hooks_(std::move(hooks)), alarm_(topology.size()) {}

void AbortState::end(const std::string& reason, bool orderly) {
  {
    const std::lock_guard lock(mutex_);
    if (!ended()) {
      reason_ = reason;
      orderly_ = orderly;
    }
    ended_.store(true);
  }
  has_ended_.notify_all();
  if (!orderly) alarm_.raise();
  hooks_.wind_down();
}

void AbortState::leave(const Departure& departure) {
  if (!left_.exchange(true)) hooks_.leave(departure);
}

void AbortState::on_departure(int rank, const std::string& reason, bool orderly) {
  alarm_.mark_departed(rank);
  end(reason, orderly);
}

void AbortState::on_fault(const std::string& reason, Cause cause, std::optional<int> peer) {
  leave({ended() && cause == Cause::kFault ? Cause::kConsequence : cause, reason, peer});
  end(reason, false);
}

void AbortState::on_shutdown() {
  leave({error_was_anothers_ ? Cause::kConsequence : Cause::kChoice});
  end("this rank has shut down", false);
}

void AbortState::before_gpu_abort() {
  if (!orderly_) return;
  leave({Cause::kConsequence});
  hooks_.leave({Cause::kFault, reason_});
}

void AbortState::on_current_exception() {
  try {
    throw;
  } catch (const collectives::Interrupted& interrupted) {
    on_broken_link(interrupted);
  } catch (const std::bad_alloc&) {
    on_fault(concat(topology_.describe(topology_.rank()), " ran out of memory in a collective operation"));
  } catch (const std::exception& error) {
    const auto* failure = dynamic_cast<const Failure*>(&error);
    if (failure != nullptr && failure->kind() == Failure::Kind::kGpuMemory && !ended())
      lacks_gpu_memory_ = true;
    on_fault(concat(topology_.describe(topology_.rank()), " failed: ", error.what()));
  }
}

void AbortState::on_broken_link(const collectives::Interrupted& interrupted) {
  {
    std::unique_lock lock(mutex_);
    if (has_ended_.wait_for(lock, kWaitForAccount, [this] { return ended(); })) return;
  }
  const bool knows_peer = interrupted.peer() != collectives::Interrupted::kNoPeer;
  on_fault(concat(topology_.describe(topology_.rank()), " lost its connection to ",
                  knows_peer ? topology_.describe(interrupted.peer()) : "a peer", ": ", interrupted.what()),
           Cause::kFault, knows_peer ? std::optional(interrupted.peer()) : std::nullopt);
}

Failure AbortState::failure_of(const std::string& action, bool join_would_help) {
  leave({Cause::kConsequence});
  return describe(action, join_would_help);
}

Failure AbortState::describe(const std::string& action, bool join_would_help) const {
  const char* advice =
      orderly_ && join_would_help ? "; if it only ran out of work, let every rank call join at its end" : "";
  return {lacks_gpu_memory_ ? Failure::Kind::kGpuMemory : Failure::Kind::kAborted,
          concat(action, " failed: ", reason_, advice)};
}

}  // namespace roundel::runtime
