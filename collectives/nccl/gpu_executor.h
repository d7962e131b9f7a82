#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "collectives/nccl/device.h"
#include "collectives/nccl/launch_order.h"

namespace roundel::collectives::nccl {

/// Launches the GPU work of all groups, in one order, on the one thread that calls NCCL. Work comes in
/// through a Reservation. Any thread may call anything.
///
/// That thread can get stuck in the driver for good. So a watchdog keeps the deadlines and, if need be,
/// abandons the thread, which then calls no more hooks.
class GpuExecutor : public std::enable_shared_from_this<GpuExecutor> {
 public:
  using Clock = std::chrono::steady_clock;

  struct Settings {
    std::chrono::seconds timeout{300};       ///< For making a communicator, and for drain().
    std::chrono::seconds abort_timeout{10};  ///< For ending them, and for work that a peer has left behind.
  };

  struct Hooks {
    std::function<void(const std::string& key, const std::string& id)> publish_id;
    /// Throws once interrupt() is due.
    std::function<std::string(const std::string& key)> fetch_id;
    /// Called in the handler of an exception that ends the GPU executor.
    std::function<void()> on_exception;
    /// Called after that, or after interrupt(), if work is about to be aborted.
    std::function<void()> before_abort;
    /// Called when work stays on the GPU for good: the abort has overrun, or else it was forbidden.
    std::function<void(bool has_aborted)> on_stuck;
  };

  struct WorkResult {
    enum class Kind : uint8_t {
      kDone,
      kLaunched,  ///< It will be done at `event`.
      kAborted,   ///< Its memory is no longer in use, and its outputs are garbage.
      kStuck,     ///< The abort overran, so its memory may still be in use.
      kHeld,      ///< The abort was forbidden, so the same holds.
    };
    Kind kind;
    Clock::time_point launched{};
    SharedEvent event{};
    std::weak_ptr<const void> running{};  ///< For kLaunched: it expires when the GPU is done.

    [[nodiscard]] bool succeeded() const { return kind == Kind::kDone || kind == Kind::kLaunched; }
  };
  using Finish = std::function<void(const WorkResult&)>;

  class Reservation;

  /// Call stop() before letting go of it.
  [[nodiscard]] static std::shared_ptr<GpuExecutor> start(std::unique_ptr<Device> device, Settings settings,
                                                          Hooks hooks);

  [[nodiscard]] const Device& device() const { return *device_; }

  /// Waits until the GPU is done with what has finished at its launch. Returns false if some of it has
  /// failed.
  [[nodiscard]] bool await_launched();
  /// How long the abort took. After stop().
  [[nodiscard]] Clock::duration abort_time() const { return abort_time_; }

  /// Waits until all work is done or has failed. Later work is not started, and the end will be an orderly
  /// one.
  void drain();
  /// Call it when a peer has left in good order. Work that the peer has launched too gets the abort timeout
  /// to finish. The executor then ends, since that peer may be unable to end its communicators before we do.
  void hurry();
  /// Aborts all work.
  void interrupt();
  /// After interrupt(). Returns within twice the abort timeout.
  void stop();

 private:
  struct Task {
    Work work;
    Finish finish;  ///< Guarded by `outside_`, and emptied by its one call.
    Clock::time_point launched{};
    SharedEvent done{};
  };
  using Order = LaunchOrder<std::shared_ptr<Task>>;
  using Lock = std::unique_lock<std::mutex>;

  GpuExecutor(std::unique_ptr<Device> device, Settings settings, Hooks hooks);

  void run();
  void serve();
  [[nodiscard]] bool abort_or_hold();
  void launch(const std::shared_ptr<Task>& task);
  void connect(const GroupInfo& group);
  [[nodiscard]] std::shared_ptr<Task> started_first();
  bool finish_first_if_done();
  void pause(Clock::time_point since, bool until_work_is_due = false);
  [[nodiscard]] Pause pauses_for(std::chrono::seconds limit, std::string task, bool heeds_interrupt);
  void finish(const std::shared_ptr<Task>& task, WorkResult::Kind kind);
  void fail_all(WorkResult::Kind kind);
  template <class Body>
  void reach_outside(const Body& body);

  void watch();
  void expect_idle_within(std::chrono::seconds limit, const char* complaint);
  [[nodiscard]] bool idle() const { return order_.empty() && started_.empty(); }

  const std::unique_ptr<Device> device_;
  const Settings settings_;
  const Hooks hooks_;
  std::thread thread_;
  std::thread watchdog_;
  bool may_abort_ = true;  ///< The thread's own.
  std::atomic<Clock::duration> abort_time_{};

  std::mutex outside_;  ///< Held while the thread calls a hook or a Finish. Taken before `mutex_`.
  bool given_up_ = false;

  std::mutex mutex_;                 ///< Guards all below.
  std::condition_variable due_;      ///< For the thread.
  std::condition_variable changed_;  ///< For the watchdog and the waiters.
  Order order_;
  std::deque<std::shared_ptr<Task>> started_;  ///< Oldest first.
  Clock::time_point deadline_ = Clock::time_point::max();
  Clock::time_point retire_at_ = Clock::time_point::max();  ///< If idle then, after hurry().
  const char* complaint_ = "";                              ///< If there is work left at the deadline.
  uint64_t finished_at_launch_ = 0;                         ///< So many tasks,
  uint64_t confirmed_ = 0;                                  ///< of which the GPU has since done so many.
  int waiters_ = 0;                                         ///< In drain() or await_launched().
  bool drained_ = false;
  std::atomic<bool> interrupted_ = false;  ///< Also read without the lock.
  bool failed_all_ = false;
  bool closed_ = false;
};

/// Holds a group's next position in the launch order. Later work waits until submit() or the destructor.
class GpuExecutor::Reservation {
 public:
  Reservation(GpuExecutor& executor, const GroupInfo& group);
  Reservation(const Reservation&) = delete;
  Reservation& operator=(const Reservation&) = delete;
  ~Reservation();

  /// Raise it to the highest of all members' before submit().
  uint64_t number;

  /// `finish` is called once, on another thread. Returns false, and never calls it, if the GPU executor has
  /// ended.
  [[nodiscard]] bool submit(Work work, Finish finish);

 private:
  GpuExecutor& executor_;
  std::optional<Order::Timestamp> timestamp_;
};

}  // namespace roundel::collectives::nccl
