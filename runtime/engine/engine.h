#pragma once

#include <boost/unordered/unordered_flat_set.hpp>
#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>

#include "runtime/engine/blocked_time.h"
#include "runtime/engine/launched_runs.h"
#include "runtime/engine/queue.h"
#include "runtime/engine/rounds.h"
#include "runtime/generation/abort_state.h"
#include "runtime/generation/activity.h"

namespace roundel::runtime {

/// The queue of one process set or named group. Any thread submits operations with start() or run(), and
/// waits for them here.
///
/// One thread at a time, the driver, runs Rounds until they are done. A thread that waits without a time
/// limit becomes the driver if there is none, so a blocking call involves no other thread. Otherwise the
/// progress thread drives, which starts with the first asynchronous operation. A rank with nothing pending
/// leaves its peers waiting in their round: nothing could run in it anyway.
class Engine final : public Queue {
 public:
  Engine(std::unique_ptr<Rounds> rounds, AbortState& abort_state);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  ~Engine() override { stop(); }

  [[nodiscard]] const collectives::Layout& layout() const { return layout_; }
  [[nodiscard]] const std::shared_ptr<GroupTraits>& traits() const { return traits_; }
  /// This rank's, in the order that the program gave.
  [[nodiscard]] int position() const { return traits_->position_of(layout_.me()); }
  /// Whether the set has had work for the GPU.
  [[nodiscard]] bool has_communicator() const { return has_communicator_; }

  /// Both throw Failure, and leave the operation alone, if its name is in use or the generation has ended.
  void start(Operation& operation) override;
  void run(Operation& operation) override;

  void wait(const Operation& operation) override;
  [[nodiscard]] bool wait_for(const Operation& operation, std::chrono::milliseconds timeout) override;
  [[nodiscard]] bool set_callback(Operation& operation, const Operation::Callback& callback) override;

  /// Whether a kDestroy has finished, and the GPU has done all before it.
  [[nodiscard]] bool has_ended();
  /// Waits until no round is needed any more.
  void await_idle();

  /// Refuses further operations, unless some are unfinished. Returns whether it does.
  [[nodiscard]] bool close_to_new_work();
  void reopen();
  /// Collective, once all members are closed to new work: ends the set's communicator, if it has one.
  void disband();

  /// Adds this set's part. Ages are counted from the first call that sees something.
  void observe(Activity& activity);

  /// Call when the generation has ended. A round under way is finished if it can be; all else fails.
  void wind_down();

  /// Call after wind_down() or close_to_new_work(). Waits for the driver and the GPU, then frees the thread,
  /// the memory and the connections. After it no operation may be submitted; earlier ones may still be waited
  /// for.
  void stop();

 private:
  using Lock = std::unique_lock<std::mutex>;

  [[nodiscard]] Failure failure_of(const Description& description);
  [[nodiscard]] Activity::Wait wait_of(const Operation& operation) const;
  void admit(Operation& operation);
  [[nodiscard]] uint64_t number_for(const Description& description) const;
  void wait(const Operation& operation, Lock& lock);
  /// Runs rounds until `goal` is settled or, with no goal, until nothing is pending.
  void drive(const Operation* goal, Lock& lock);
  void run_round(Lock& lock);
  void take_pending();
  void conclude_round(const Operations& settled);
  void hand_back(const Operations& operations);
  void finish(Operation& operation);
  void finish_on_gpu(const Operations& operations, const GpuRun::GpuExecutor::WorkResult& result);
  void remember_last(const Operation& operation);
  void fail_everything();
  void serve();

  const collectives::Layout layout_;
  const std::shared_ptr<GroupTraits> traits_;
  AbortState& abort_state_;

  std::atomic<bool> has_communicator_ = false;

  // The driver's own.
  std::unique_ptr<Rounds> rounds_;
  Operations pending_;

  std::mutex mutex_;       ///< Guards all below.
  Operations unfinished_;  ///< Apart from these, which no round needs any more:
  Operations on_gpu_;
  LaunchedRuns launched_;
  int runs_on_gpu_ = 0;                        ///< Those of a joined rank have no operations.
  boost::unordered_flat_set<uint64_t> names_;  ///< The keys of those that have one.
  uint64_t unnamed_ = 0;                       ///< The number of the latest unnamed operation.
  /// What follows an unfinished join belongs to the time after it, and stays out of rounds until then.
  const Operation* join_ = nullptr;
  Description last_finished_;           ///< Only what its title needs.
  Clock::time_point last_finished_at_;  ///< Zero until it has been observed.
  bool any_finished_ = false;
  BlockedTime blocked_;
  uint64_t bytes_ = 0;  ///< Of the inputs of all operations so far.
  bool closed_ = false;
  /// Something has been submitted that no round has seen. The driver also reads it without the lock.
  std::atomic<bool> has_new_work_ = false;
  bool driven_ = false;
  bool stopped_ = false;
  int waiters_ = 0;                   ///< Threads that will drive when the driver stops.
  std::condition_variable finished_;  ///< An operation has finished, or the driver has stopped.
  std::condition_variable work_;      ///< For the progress thread.
  std::thread progress_;
};

}  // namespace roundel::runtime
