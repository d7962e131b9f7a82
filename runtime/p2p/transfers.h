#pragma once

#include <condition_variable>
#include <mutex>
#include <optional>
#include <thread>

#include "runtime/engine/blocked_time.h"
#include "runtime/engine/launched_runs.h"
#include "runtime/engine/queue.h"
#include "runtime/p2p/matcher.h"
#include "runtime/timeline/timeline.h"

namespace roundel::runtime {

/// The queue of a generation's sends and receives, in all groups. They take no part in rounds.
///
/// A thread that waits moves the bytes itself while there are any. Otherwise the progress thread does. For a
/// while after each submission that thread looks for work every millisecond, so that the usual submission,
/// which a wait follows at once, need not wake it.
///
/// When any rank leaves in good order, all stop sending and read their channels to the end. So a transfer
/// that had finished on one side finishes on the other.
class Transfers final : public Queue {
 public:
  /// Keeps the references. Nothing is opened before the first operation.
  Transfers(Agent& agent, AbortState& abort_state, Gpu& gpu, Timeline& timeline, bool crowded)
      : agent_(agent), abort_state_(abort_state), gpu_(gpu), timeline_(timeline), crowded_(crowded) {}
  Transfers(const Transfers&) = delete;
  Transfers& operator=(const Transfers&) = delete;
  ~Transfers() override = default;

  void start(Operation& operation) override;
  void run(Operation& operation) override;
  void wait(const Operation& operation) override { await(operation, Clock::time_point::max()); }
  [[nodiscard]] bool wait_for(const Operation& operation, std::chrono::milliseconds timeout) override;
  [[nodiscard]] bool set_callback(Operation& operation, const Operation::Callback& callback) override;

  // As an Engine's.
  void observe(Activity& activity);
  void wind_down();
  void stop();

 private:
  using Lock = std::unique_lock<std::mutex>;
  static constexpr int kEveryPeer = collectives::Interrupted::kNoPeer;

  void open(const Operation& operation);
  [[nodiscard]] bool has_work() const { return matcher_ && !matcher_->unfinished().empty(); }
  template <class Step>
  bool attempt(Lock& lock, Step step);
  bool advance(Lock& lock);
  void await(const Operation& operation, Clock::time_point deadline);
  void serve();
  void sleep(Lock& lock);
  void abandon(std::optional<int> broken_peer);
  void finish(Operation& operation);
  [[nodiscard]] Gpu::GpuExecutor::Finish hand_over(Operation& operation);
  [[nodiscard]] Activity::Wait wait_of(const Operation& operation) const;

  Agent& agent_;
  AbortState& abort_state_;
  Gpu& gpu_;
  Timeline& timeline_;
  const bool crowded_;

  std::mutex opening_;  ///< Taken before `mutex_`.
  std::atomic<bool> is_open_ = false;

  std::mutex mutex_;  ///< Guards all below.
  std::unique_ptr<Matcher> matcher_;
  Operations on_gpu_;
  LaunchedRuns launched_;
  BlockedTime blocked_;
  uint64_t bytes_ = 0;
  uint64_t submissions_ = 0;
  Operation last_finished_;             ///< Only what its title needs.
  Clock::time_point last_finished_at_;  ///< Zero until it has been observed.
  Clock::time_point give_up_at_ = Clock::time_point::max();
  int pollers_ = 0;       ///< Waiting threads that move the bytes.
  bool is_idle_ = false;  ///< The progress thread no longer looks for work.
  bool stopped_ = false;
  std::condition_variable finished_;
  std::condition_variable work_;
  std::thread progress_;
};

}  // namespace roundel::runtime
