#pragma once

#include "runtime/api/handles.h"

// The two ways of submitting an operation. `prepare(target, operation)` fills it in.
namespace roundel::runtime::api {

/// Where one operation goes.
class Target {
 public:
  explicit Target(roundel_context* handle) : worker_(worker_of(handle)), context_(worker_.context()) {
    if (is_in_update) {
      refuse(
          "no collective, send or receive may run within an update of the state, which a peer's loss would "
          "then "
          "cut short; move it before the update, or use a commit in place of that");
    }
  }

  /// For `prepare`. Gives the ranks that the operation's arguments must fit.
  const collectives::Layout& choose_set(int id) {
    if (id >= Groups::kFirstId) return (engine_ = context_.groups().engine(id))->layout();
    if (context_.is_alone())
      worker_.with_newcomer([&](const Newcomer& own) { planned_.emplace(own.layout_of(id)); });
    engine_ = context_.sets().engine(planned_ ? 0 : id);
    return planned_ ? *planned_ : engine_->layout();
  }

  // After choose_set().

  /// This rank's, in the order in which the program has given those ranks.
  [[nodiscard]] int position() const { return planned_ ? planned_->me() : engine_->position(); }
  /// Makes it a send or a receive, within the set that this returns.
  [[nodiscard]] std::shared_ptr<const GroupTraits> choose_transfers() {
    is_transfer_ = true;
    return engine_->traits();
  }

  template <class Prepare>
  std::shared_ptr<Queue> make_ready(Operation& operation, Prepare prepare) {
    prepare(*this, operation);
    if (planned_) worker_.with_newcomer([&](Newcomer& own) { own.adapt(operation, *planned_); });
    if (operation.gpu.index != GpuPart::kNone) context_.gpu().admit(operation);
    if (is_transfer_) return context_.transfers();
    return std::move(engine_);
  }

 private:
  Worker& worker_;
  Context& context_;
  std::shared_ptr<Engine> engine_;
  bool is_transfer_ = false;
  std::optional<collectives::Layout> planned_;  ///< Of a newcomer that is alone.
};

template <class Prepare>
roundel_status run_blocking(roundel_context* handle, Prepare prepare) {
  return guarded([&] {
    Target target(handle);
    const auto operation = handle->spare.borrow();
    target.make_ready(*operation, prepare)->run(*operation);
    operation->gpu.holds_own_streams = true;
    operation->gpu.conclude();
    operation->gpu.clear();
    if (operation->failure) throw Failure(*operation->failure);
  });
}

template <class Prepare>
roundel_status start_request(roundel_context* handle, roundel_request** result, Prepare prepare) {
  return guarded([&] {
    required(result, "request") = nullptr;
    Target target(handle);
    auto request = handle->requests->take();
    request->home = handle->requests;
    request->queue = target.make_ready(request->operation, prepare);
    request->queue->start(request->operation);
    *result = request.release();
  });
}

}  // namespace roundel::runtime::api
