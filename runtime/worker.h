#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <set>

#include "runtime/newcomer.h"

namespace roundel::runtime {

/// What roundel_init makes: this process in the job, with the Context of its current generation. Any thread
/// may call anything, except that rejoin() must overlap no other call.
///
/// A newcomer to an elastic job has only a planned rank at first, so that the others train on while it gets
/// ready. It goes to the rendezvous when it first calls context(). If the job has a state, it is told to go
/// on alone until its own sync.
class Worker {
 public:
  explicit Worker(Context::Settings settings);

  /// It may be a newcomer's world of one. Throws Failure if a newcomer is refused, or the last rejoin() has
  /// failed.
  [[nodiscard]] Context& context() {
    Context* context = current_.load(std::memory_order_acquire);
    return context != nullptr ? *context : admit(Stage::kAnyCall);
  }
  /// The same, for the state's sync.
  [[nodiscard]] Context& context_for_sync() { return admit(stage_of_sync()); }
  /// Null before admission.
  [[nodiscard]] Context* context_if_any() const { return current_.load(); }

  [[nodiscard]] RankInfo rank_info() const;
  [[nodiscard]] bool is_elastic() const { return is_elastic_; }
  /// Whether a newcomer's rank or size has turned out otherwise than planned.
  [[nodiscard]] bool was_misplaced() const { return was_misplaced_; }
  [[nodiscard]] bool was_dismissed() const;
  /// Whether its generation has ended, and it is in no other. It may also say so while another call is made.
  [[nodiscard]] bool is_between_generations() const;

  /// Calls `use` if this is a newcomer that has not been admitted, and returns whether it is.
  template <class Use>
  bool with_newcomer(Use use) const {
    const std::lock_guard lock(mutex_);
    if (context_ || refusal_ || !newcomer_) return false;
    use(*newcomer_);
    return true;
  }

  /// Leaves this generation, and returns in the next. Throws Failure if there is none for this worker.
  void rejoin();

  // These need no admission. A newcomer's sets count only if it finds that nobody has any yet.
  [[nodiscard]] int add_set(ProcessSets::Ranks ranks);
  void remove_set(int id);
  [[nodiscard]] int set_size(int id) const;
  [[nodiscard]] int set_position(int id) const;
  [[nodiscard]] std::shared_ptr<collectives::shm::Heap> heap();

  [[nodiscard]] Timeline& timeline() { return timeline_; }

  /// What it reports at the rendezvous. Only the State's thread may use it.
  Progress progress;

  /// What its earlier generations have had on the GPU. For the same thread.
  struct GpuHistory {
    int gpu = GpuPart::kNone;
    std::set<int> sets;           ///< The ids of those with a communicator.
    Clock::duration nccl_time{};  ///< For aborting and connecting, since training last went on.
  } gpu_history;

 private:
  [[nodiscard]] std::shared_ptr<Engine> group(int id) const;
  Context& admit(Stage stage);
  [[nodiscard]] Stage stage_of_sync() const;
  [[nodiscard]] bool enter_generation(Stage stage);
  [[nodiscard]] bool leave();

  const bool is_elastic_;
  mutable std::mutex mutex_;  ///< Held during a rendezvous.
  Context::Settings settings_;
  RankInfo planned_;  ///< Or the last.
  bool was_misplaced_ = false;
  std::optional<Failure> refusal_;
  SoloAgent outside_;  ///< Provides memory outside any generation.
  Timeline timeline_;
  mutable std::optional<Newcomer> newcomer_;  ///< It stays, since another thread may still be in its world.
  std::unique_ptr<Context> context_;
  std::atomic<Context*> current_ = nullptr;
};

}  // namespace roundel::runtime
