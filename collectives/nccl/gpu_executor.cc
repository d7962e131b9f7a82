#include "collectives/nccl/gpu_executor.h"

#include <sched.h>

#include <algorithm>
#include <utility>

#include "collectives/wait/alarm.h"
#include "common/failure.h"
#include "common/quiet_thread.h"

namespace roundel::collectives::nccl {

using namespace std::chrono_literals;
using Kind = GpuExecutor::WorkResult::Kind;

// For a round that a departed rank has finished, and that is about to hand its work over here.
constexpr auto kLinger = 1s;

GpuExecutor::GpuExecutor(std::unique_ptr<Device> device, Settings settings, Hooks hooks)
    : device_(std::move(device)), settings_(settings), hooks_(std::move(hooks)) {}

std::shared_ptr<GpuExecutor> GpuExecutor::start(std::unique_ptr<Device> device, Settings settings,
                                                Hooks hooks) {
  std::shared_ptr<GpuExecutor> executor(new GpuExecutor(std::move(device), settings, std::move(hooks)));
  executor->thread_ = start_quiet_thread("roundel-gpu", [executor] { executor->run(); });
  try {
    executor->watchdog_ = start_quiet_thread("roundel-gpu-dog", [self = executor.get()] { self->watch(); });
  } catch (const std::exception&) {
    executor->interrupt();
    executor->thread_.join();
    throw;
  }
  return executor;
}

template <class Body>
void GpuExecutor::reach_outside(const Body& body) {
  const Lock lock(outside_);
  if (!given_up_) body();
}

void GpuExecutor::run() {
  bool is_free = true;
  try {
    device_->attach();
    serve();
    device_->disconnect_all(pauses_for(settings_.abort_timeout, "", false));
  } catch (const std::exception&) {
    if (!interrupted_) reach_outside(hooks_.on_exception);
    interrupt();
    is_free = abort_or_hold();
  }
  if (is_free) {
    reach_outside([this] { fail_all(Kind::kAborted); });
    device_->close();
  }
  const Lock lock(mutex_);
  closed_ = true;
  changed_.notify_all();
}

// Returns whether the stream is empty.
bool GpuExecutor::abort_or_hold() {
  const std::shared_ptr<Task> oldest = started_first();
  const bool is_busy = oldest != nullptr;
  if (is_busy) reach_outside(hooks_.before_abort);
  if (is_busy && !may_abort_ && oldest->launched != Clock::time_point()) {
    reach_outside([this] {
      hooks_.on_stuck(false);
      fail_all(Kind::kHeld);
    });
    // Freeing anything would wait for that kernel.
    static auto* const held = new std::vector<std::shared_ptr<GpuExecutor>>;
    held->push_back(shared_from_this());
    return false;
  }
  const Clock::time_point began = Clock::now();
  device_->abort();
  abort_time_ = Clock::now() - began;
  return true;
}

// Returns only if the GPU executor was drained, and otherwise throws.
void GpuExecutor::serve() {
  Clock::time_point since = Clock::now();
  for (;;) {
    Lock lock(mutex_);
    due_.wait(lock, [this] { return interrupted_ || !started_.empty() || (order_.has_due() && !drained_); });
    if (interrupted_ && drained_) return;
    if (interrupted_) throw Interrupted();
    const std::shared_ptr<Task> task = order_.has_due() ? started_.emplace_back(order_.take_due()) : nullptr;
    lock.unlock();
    if (task) launch(task);
    if (finish_first_if_done() || task) {
      since = Clock::now();
    } else {
      pause(since, true);
    }
  }
}

void GpuExecutor::launch(const std::shared_ptr<Task>& task) {
  const Work& work = task->work;
  const GroupInfo& group = work.group;
  // Making or ending a communicator allocates or frees, which waits for every kernel on the GPU.
  if (work.disbands || !device_->is_connected(group)) {
    for (const Clock::time_point since = Clock::now(); started_first() != task;) {
      if (interrupted_) throw Interrupted();
      if (!finish_first_if_done()) pause(since);
    }
    if (!work.disbands) connect(group);
  }
  const Pause pauses = pauses_for(settings_.timeout, "start an operation", true);
  if (work.disbands) device_->disconnect(group, pauses);
  may_abort_ = may_abort_ && !work.forbids_abort;
  task->launched = Clock::now();
  task->done = device_->launch(work, pauses);
  if (!work.finishes_at_launch) return;
  if (interrupted_) throw Interrupted();
  {
    const Lock lock(mutex_);
    ++finished_at_launch_;
  }
  reach_outside([&] { finish(task, Kind::kLaunched); });
}

void GpuExecutor::connect(const GroupInfo& group) {
  const std::string key = concat("nccl/", group.number);
  std::string id = group.me == 0 ? device_->make_id() : "";
  reach_outside([&] {
    if (group.me == 0) return hooks_.publish_id(key, id);
    id = hooks_.fetch_id(key);
  });
  if (interrupted_) throw Interrupted();
  device_->connect(group, id,
                   pauses_for(settings_.timeout, concat("connect its ", group.size, " ranks"), true));
}

std::shared_ptr<GpuExecutor::Task> GpuExecutor::started_first() {
  const Lock lock(mutex_);
  return started_.empty() ? nullptr : started_.front();
}

bool GpuExecutor::finish_first_if_done() {
  const std::shared_ptr<Task> task = started_first();
  if (!task || !device_->has_reached(*task->done)) return false;
  // Once any rank aborts, a kernel may end as if nothing had happened.
  if (interrupted_) throw Interrupted();
  reach_outside([&] {
    finish(task, Kind::kDone);
    const Lock lock(mutex_);
    started_.pop_front();
    confirmed_ += task->work.finishes_at_launch ? 1 : 0;
    if (waiters_ != 0) changed_.notify_all();
  });
  return true;
}

// CUDA has no wait that an abort could interrupt. Sleeping for a 64th of the time so far bounds the delay.
void GpuExecutor::pause(Clock::time_point since, bool until_work_is_due) {
  const Clock::duration waited = Clock::now() - since;
  Lock lock(mutex_);
  if (until_work_is_due && (order_.has_due() || interrupted_)) return;
  // If nobody waits for the GPU, polls would only compete with the program's launches for the driver's locks.
  const auto is_finished = [](const auto& task) { return task->work.finishes_at_launch; };
  if (until_work_is_due && waiters_ == 0 && std::ranges::all_of(started_, is_finished)) {
    due_.wait_for(lock, 5ms);
  } else if (waited >= 2ms) {
    due_.wait_for(lock, std::min<Clock::duration>(waited / 64, 5ms));
  } else {
    lock.unlock();
    ::sched_yield();
  }
}

Pause GpuExecutor::pauses_for(std::chrono::seconds limit, std::string task, bool heeds_interrupt) {
  return [this, limit, task = std::move(task), heeds_interrupt, since = Clock::now()] {
    if (heeds_interrupt && interrupted_) throw Interrupted();
    if (Clock::now() - since > limit) {
      throw Failure(Failure::Kind::kAborted, "NCCL did not ", task, " within ", limit.count(),
                    " s. Run with NCCL_DEBUG=INFO, check NCCL_SOCKET_IFNAME and the firewall, or raise "
                    "ROUNDEL_NCCL_TIMEOUT");
    }
    pause(since);
  };
}

void GpuExecutor::finish(const std::shared_ptr<Task>& task, Kind kind) {
  const Finish callback = std::exchange(task->finish, nullptr);
  if (!callback) return;
  if (kind == Kind::kLaunched) return callback({kind, task->launched, task->done, task});
  // The watchdog may be the caller, while the thread is still launching.
  callback({kind, kind == Kind::kDone ? task->launched : Clock::time_point()});
}

void GpuExecutor::fail_all(Kind kind) {
  Lock lock(mutex_);
  failed_all_ = true;
  std::vector<std::shared_ptr<Task>> tasks = order_.take_all();
  tasks.insert(tasks.begin(), started_.begin(), started_.end());
  started_.clear();
  changed_.notify_all();
  lock.unlock();
  for (const auto& task : tasks) finish(task, kind);
}

void GpuExecutor::watch() {
  Lock lock(mutex_);
  while (!closed_) {
    if (deadline_ == Clock::time_point::max()) {
      changed_.wait(lock);
    } else if (Clock::now() >= retire_at_) {
      retire_at_ = interrupted_ ? Clock::time_point::max() : Clock::now() + kLinger;
      if (interrupted_ || !idle()) continue;
      drained_ = true;
      lock.unlock();
      interrupt();
      lock.lock();
    } else if (Clock::now() < deadline_) {
      changed_.wait_until(lock, std::min(deadline_, retire_at_));
    } else if (interrupted_) {
      const bool had_work = !drained_;
      lock.unlock();
      const Lock outside(outside_);
      given_up_ = true;
      if (had_work) hooks_.on_stuck(true);
      return fail_all(Kind::kStuck);
    } else if (idle() || drained_) {
      deadline_ = Clock::now() + settings_.abort_timeout;
    } else {
      const std::string complaint = complaint_;
      lock.unlock();
      try {
        throw Failure(Failure::Kind::kAborted, complaint);
      } catch (const Failure&) {
        hooks_.on_exception();
      }
      interrupt();
      lock.lock();
    }
  }
}

void GpuExecutor::expect_idle_within(std::chrono::seconds limit, const char* complaint) {
  if (interrupted_ || deadline_ <= Clock::now() + limit) return;
  deadline_ = Clock::now() + limit;
  complaint_ = complaint;
  changed_.notify_all();
}

bool GpuExecutor::await_launched() {
  Lock lock(mutex_);
  const uint64_t goal = finished_at_launch_;
  if (confirmed_ == goal) return true;
  ++waiters_;
  due_.notify_one();
  changed_.wait(lock, [&] { return confirmed_ >= goal || failed_all_; });
  --waiters_;
  return confirmed_ >= goal;
}

void GpuExecutor::drain() {
  Lock lock(mutex_);
  ++waiters_;
  expect_idle_within(settings_.timeout, "it shut down, but its operations on the GPU did not finish");
  changed_.wait(lock, [this] { return interrupted_ || idle(); });
  --waiters_;
  drained_ = !interrupted_;
}

void GpuExecutor::hurry() {
  const Lock lock(mutex_);
  expect_idle_within(settings_.abort_timeout, "an operation on the GPU needed a rank that has left");
  retire_at_ = std::min(retire_at_, Clock::now() + kLinger);
  changed_.notify_all();
}

void GpuExecutor::interrupt() {
  const Lock lock(mutex_);
  if (interrupted_.exchange(true)) return;
  deadline_ = Clock::now() + (drained_ ? 2 : 1) * settings_.abort_timeout;
  due_.notify_one();
  changed_.notify_all();
}

void GpuExecutor::stop() {
  if (!watchdog_.joinable()) return;
  watchdog_.join();
  if (given_up_) return thread_.detach();
  thread_.join();
}

GpuExecutor::Reservation::Reservation(GpuExecutor& executor, const GroupInfo& group) : executor_(executor) {
  const Lock lock(executor_.mutex_);
  timestamp_ = executor_.order_.propose(group.number);
  number = timestamp_->number;
}

GpuExecutor::Reservation::~Reservation() {
  if (!timestamp_) return;
  const Lock lock(executor_.mutex_);
  executor_.order_.withdraw(*timestamp_);
  executor_.due_.notify_one();
  executor_.changed_.notify_all();
}

bool GpuExecutor::Reservation::submit(Work work, Finish finish) {
  auto task = std::make_shared<Task>(Task{std::move(work), std::move(finish)});
  const Lock lock(executor_.mutex_);
  if (executor_.failed_all_) return false;
  executor_.order_.confirm(*timestamp_, number, std::move(task));
  timestamp_.reset();
  executor_.due_.notify_one();
  return true;
}

}  // namespace roundel::collectives::nccl
