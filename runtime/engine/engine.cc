#include "runtime/engine/engine.h"

#include <sched.h>

#include <algorithm>

#include "collectives/wait/backoff.h"
#include "common/concat.h"
#include "common/quiet_thread.h"

namespace roundel::runtime {
namespace {

/// While it lives, waking this thread does not take the core from the waker, which may have more to submit.
class PoliteWakeUp {
 public:
  PoliteWakeUp() : changed_(::sched_getscheduler(0) == SCHED_OTHER && set_policy(SCHED_BATCH)) {}
  PoliteWakeUp(const PoliteWakeUp&) = delete;
  PoliteWakeUp& operator=(const PoliteWakeUp&) = delete;
  ~PoliteWakeUp() {
    if (changed_) set_policy(SCHED_OTHER);
  }

 private:
  static bool set_policy(int policy) {
    const sched_param none{};
    return ::sched_setscheduler(0, policy, &none) == 0;
  }

  bool changed_;
};

size_t input_bytes(const Operation& operation) {
  size_t bytes = 0;
  auto buffers = operation.buffers.begin();
  for (const TensorType& type : operation.description.tensors) {
    const bool has_open_rows = !type.shape.empty() && type.shape[0] == TensorType::kOpen;
    bytes += has_open_rows ? buffers->rows * type.row_bytes() : type.bytes();
    ++buffers;
  }
  return bytes;
}

}  // namespace

Engine::Engine(std::unique_ptr<Rounds> rounds, AbortState& abort_state)
    : layout_(rounds->group().layout()),
      traits_(rounds->traits()),
      abort_state_(abort_state),
      rounds_(std::move(rounds)) {}

Failure Engine::failure_of(const Description& description) {
  // The generation's failure would count this rank as cut short, but it has done its work.
  if (description.terms.kind == Kind::kDestroy)
    return abort_state_.describe(description.title(traits_->name));
  return abort_state_.failure_of(description.title(traits_->name),
                                 traits_->name.empty() && tolerates_joined(description.terms.kind));
}

Activity::Wait Engine::wait_of(const Operation& operation) const {
  return {operation.key, operation.description.title(traits_->name), operation.first_seen, operation.timeout};
}

void Engine::start(Operation& operation) {
  {
    const Lock lock(mutex_);
    if (!progress_.joinable() && !stopped_) {
      progress_ = start_quiet_thread("roundel-rounds", [this] { serve(); });
    }
    admit(operation);
    if (driven_) return;
  }
  work_.notify_one();
}

void Engine::run(Operation& operation) {
  Lock lock(mutex_);
  admit(operation);
  wait(operation, lock);
}

// A rank has one join and one agreement under way at most, so each needs only one number.
uint64_t Engine::number_for(const Description& description) const {
  if (description.terms.kind == Kind::kJoin) return ~uint64_t{0};
  if (description.terms.kind == Kind::kAgreement) return ~uint64_t{1};
  return description.name.empty() || traits_->is_ordered ? unnamed_ + 1 : 0;
}

void Engine::admit(Operation& operation) {
  Description& description = operation.description;
  const bool joins = operation.kind() == Kind::kJoin;
  description.number = number_for(description);
  if (closed_) refuse("this process set is being removed");
  if (traits_->is_destroyed) refuse("this group has been destroyed");
  if (abort_state_.ended()) throw failure_of(description);
  if (joins && !traits_->name.empty()) refuse("a named group has no join; use a process set");
  if (joins && join_ != nullptr) refuse("this rank has joined already; wait for that join first");
  operation.hash = description.hash();
  operation.key = description.key();
  operation.reset();
  if (joins || rounds_->wants_times()) operation.submitted = Clock::now();

  // Whatever can fail comes first, so that an operation is admitted wholly or not at all.
  if (unfinished_.size() == unfinished_.capacity()) unfinished_.reserve(2 * unfinished_.size() + 1);
  if (description.number == 0 && !names_.insert(operation.key).second) {
    refuse("an operation named ", description.label(),
           " is already under way on this rank; wait for it first, or use another name");
  }
  unfinished_.push_back(&operation);
  bytes_ += input_bytes(operation);
  if (description.number == unnamed_ + 1) ++unnamed_;
  if (operation.kind() == Kind::kDestroy) traits_->is_destroyed = true;
  if (joins) {
    join_ = &operation;
    unnamed_ += Description::kPerJoin - unnamed_ % Description::kPerJoin;
  }

  if (driven_) {
    has_new_work_.store(true);
    rounds_->group().wake();
  } else {
    has_new_work_.store(true, std::memory_order_relaxed);
  }
}

void Engine::wait(const Operation& operation) {
  if (operation.finished.load()) return;
  Lock lock(mutex_);
  wait(operation, lock);
}

void Engine::wait(const Operation& operation, Lock& lock) {
  const BlockedTime::Scope blocked(blocked_);
  ++waiters_;
  finished_.wait(lock, [&] { return operation.settled || !driven_; });
  --waiters_;
  if (!operation.settled) drive(&operation, lock);
  if (!driven_ && !unfinished_.empty() && waiters_ == 0) work_.notify_one();
  finished_.wait(lock, [&] { return operation.finished.load(); });
}

bool Engine::wait_for(const Operation& operation, std::chrono::milliseconds timeout) {
  if (operation.finished.load()) return true;
  if (timeout.count() == 0) return false;
  Lock lock(mutex_);
  const BlockedTime::Scope blocked(blocked_);
  return finished_.wait_for(lock, timeout, [&] { return operation.finished.load(); });
}

bool Engine::set_callback(Operation& operation, const Operation::Callback& callback) {
  const Lock lock(mutex_);
  return operation.set_callback(callback);
}

void Engine::serve() {
  collectives::Backoff::mark_background_thread();
  Lock lock(mutex_);
  while (!stopped_) {
    if (!driven_ && !unfinished_.empty()) {
      drive(nullptr, lock);
      continue;
    }
    lock.unlock();
    {
      const PoliteWakeUp polite;
      Lock idle(mutex_);
      work_.wait(idle, [this] { return stopped_ || (!driven_ && !unfinished_.empty()); });
    }
    lock.lock();
  }
}

void Engine::drive(const Operation* goal, Lock& lock) {
  driven_ = true;
  while (!abort_state_.ended() && (goal != nullptr ? !goal->settled : !unfinished_.empty())) {
    try {
      run_round(lock);
    } catch (const std::exception&) {
      if (lock.owns_lock()) lock.unlock();
      (void)rounds_->take_gpu_run();
      abort_state_.on_current_exception();
      lock.lock();
    }
  }
  if (abort_state_.ended()) fail_everything();
  driven_ = false;
  finished_.notify_all();
}

void Engine::run_round(Lock& lock) {
  // What is pending was not enough last time, so another round makes sense only once somebody has more.
  if (!has_new_work_.load()) {
    lock.unlock();
    rounds_->group().await_exchange(has_new_work_);
    lock.lock();
    if (abort_state_.ended()) return;
  }
  take_pending();
  lock.unlock();
  const bool all_ran = rounds_->run_if_all_agree(pending_);
  lock.lock();
  if (all_ran) return conclude_round(pending_);

  take_pending();
  lock.unlock();
  const Operations& settled = rounds_->negotiate_and_run(pending_);
  lock.lock();
  conclude_round(settled);
}

void Engine::take_pending() {
  has_new_work_.store(false, std::memory_order_relaxed);
  if (traits_->is_ordered) return pending_.assign(1, unfinished_.front());
  pending_ = unfinished_;
  if (pending_.size() > 1 && pending_.back()->kind() == Kind::kDestroy) pending_.pop_back();
  if (join_ != nullptr)
    pending_.erase(std::find(pending_.begin(), pending_.end(), join_) + 1, pending_.end());
}

void Engine::conclude_round(const Operations& settled) {
  const std::unique_ptr<GpuRun> run = rounds_->take_gpu_run();
  if (!run) return hand_back(settled);
  const Operations& operations = run->operations();
  on_gpu_.reserve(on_gpu_.size() + operations.size());
  const bool submitted = run->submit([this, operations](const GpuRun::GpuExecutor::WorkResult& result) {
    const Lock lock(mutex_);
    finish_on_gpu(operations, result);
  });
  for (Operation* operation : operations) {
    operation->gpu.handed_over = true;
    on_gpu_.push_back(operation);
  }
  runs_on_gpu_ += 1;
  has_communicator_ = true;
  hand_back(settled);
  if (!submitted) finish_on_gpu(operations, {GpuRun::GpuExecutor::WorkResult::Kind::kAborted});
}

void Engine::finish_on_gpu(const Operations& operations, const GpuRun::GpuExecutor::WorkResult& result) {
  if (result.kind == GpuRun::GpuExecutor::WorkResult::Kind::kLaunched) {
    std::vector<Activity::Wait> waits;
    waits.reserve(operations.size());
    for (const Operation* operation : operations) waits.push_back(wait_of(*operation));
    launched_.add(std::move(waits), result.running);
  }
  for (Operation* operation : operations) {
    take_gpu_result(*operation, result,
                    [&] { return abort_state_.failure_of(operation->description.title(traits_->name)); });
  }
  std::erase_if(on_gpu_, [](const Operation* operation) { return !operation->gpu.handed_over; });
  for (Operation* operation : operations) finish(*operation);
  runs_on_gpu_ -= 1;
  finished_.notify_all();
}

void Engine::finish(Operation& operation) {
  if (operation.description.number == 0) names_.erase(operation.key);
  operation.finish();
}

void Engine::hand_back(const Operations& operations) {
  if (operations.empty()) return;
  for (Operation* operation : operations) {
    operation->settled = true;
    if (operation->met_destruction) abort_state_.set_error_was_anothers(true);
    if (operation == join_) {
      join_ = nullptr;
      has_new_work_.store(true);
    }
  }
  remember_last(*operations.back());
  std::erase_if(unfinished_, [](const Operation* operation) { return operation->settled; });
  // It was kept out of this round.
  if (!unfinished_.empty() && (traits_->is_ordered || traits_->is_destroyed)) has_new_work_.store(true);
  for (Operation* operation : operations) {
    if (!operation->gpu.handed_over) finish(*operation);
  }
  finished_.notify_all();
}

void Engine::remember_last(const Operation& operation) {
  if (operation.kind() == Kind::kAgreement) return;
  last_finished_.name = operation.description.name;
  last_finished_.number = operation.description.number;
  last_finished_.terms.kind = operation.kind();
  last_finished_at_ = {};
  any_finished_ = true;
}

void Engine::observe(Activity& activity) {
  const Lock lock(mutex_);
  const Clock::time_point now = Clock::now();
  if (any_finished_ && last_finished_at_ == Clock::time_point()) last_finished_at_ = now;
  if (last_finished_at_ > activity.last_finished_at) {
    activity.last_finished = last_finished_.title(traits_->name);
    activity.last_finished_at = last_finished_at_;
  }
  activity.blocked += blocked_.total();
  activity.bytes += bytes_;
  Operations waiting = on_gpu_;
  waiting.insert(waiting.end(), unfinished_.begin(), unfinished_.end());
  const std::vector<Activity::Wait> running = launched_.observe(now);
  if (waiting.empty() && running.empty()) return;
  Activity::Set& set = activity.sets.emplace_back(Activity::Set::of(*traits_));
  set.joined = join_ != nullptr;
  for (const Activity::Wait& wait : running) {
    // Its name may be in use again.
    if (std::ranges::count(waiting, wait.key, &Operation::key) == 0) set.add(wait);
  }
  for (Operation* operation : waiting) {
    if (operation->first_seen == Clock::time_point()) operation->first_seen = now;
    set.add(wait_of(*operation));
  }
}

bool Engine::has_ended() {
  const Lock lock(mutex_);
  return traits_->is_destroyed && unfinished_.empty() && runs_on_gpu_ == 0;
}

void Engine::await_idle() {
  Lock lock(mutex_);
  finished_.wait(lock, [this] { return unfinished_.empty(); });
}

bool Engine::close_to_new_work() {
  const Lock lock(mutex_);
  closed_ = unfinished_.empty() && on_gpu_.empty();
  return closed_;
}

void Engine::reopen() {
  const Lock lock(mutex_);
  closed_ = false;
}

void Engine::disband() {
  {
    Lock lock(mutex_);
    finished_.wait(lock, [this] { return !driven_; });
    driven_ = true;
  }
  try {
    rounds_->disband();
    if (const auto run = rounds_->take_gpu_run())
      (void)run->submit([](const GpuRun::GpuExecutor::WorkResult&) {});
  } catch (const std::exception&) {
    (void)rounds_->take_gpu_run();
    abort_state_.on_current_exception();
  }
  const Lock lock(mutex_);
  driven_ = false;
}

void Engine::fail_everything() {
  pending_ = unfinished_;
  for (Operation* operation : pending_) operation->failure = failure_of(operation->description);
  hand_back(pending_);
  rounds_->group().close();
}

void Engine::wind_down() {
  const Lock lock(mutex_);
  if (stopped_) return;
  if (!driven_) return fail_everything();
  has_new_work_.store(true);
  rounds_->group().wake();
}

void Engine::stop() {
  {
    Lock lock(mutex_);
    finished_.wait(lock, [this] { return !driven_ && runs_on_gpu_ == 0; });
    if (!std::exchange(stopped_, true) && traits_->is_destroyed) rounds_->group().close();
  }
  work_.notify_one();
  if (progress_.joinable()) progress_.join();
  rounds_.reset();
}

}  // namespace roundel::runtime
