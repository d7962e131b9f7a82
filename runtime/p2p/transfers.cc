#include "runtime/p2p/transfers.h"

#include "common/quiet_thread.h"
#include "runtime/engine/execution/gpu_run.h"

namespace roundel::runtime {
namespace {

constexpr std::chrono::milliseconds kLookInterval{1};
constexpr int kLooksBeforeIdle = 20;
// What a peer has sent may still be on its way. Its connection normally ends right behind that.
constexpr std::chrono::seconds kTimeForLastBytes{10};

}  // namespace

// The agent's answer comes through the thread that calls observe(), so `mutex_` is not held meanwhile.
void Transfers::open(const Operation& operation) {
  const std::lock_guard opening(opening_);
  if (is_open_ || abort_state_.ended()) return;
  try {
    auto matcher =
        std::make_unique<Matcher>(agent_.topology(), agent_, abort_state_.alarm(), gpu_,
                                  Matcher::Hooks{[this](Operation& each) { finish(each); },
                                                 [this](Operation& each) { return hand_over(each); }});
    const Lock lock(mutex_);
    progress_ = start_quiet_thread("roundel-p2p", [this] { serve(); });
    matcher_ = std::move(matcher);
    is_open_ = true;
  } catch (const std::exception&) {
    abort_state_.on_current_exception();
    throw abort_state_.failure_of(operation.transfer_title());
  }
}

// Whatever goes wrong ends the generation.
template <class Step>
bool Transfers::attempt(Lock& lock, Step step) {
  try {
    return step();
  } catch (const std::exception& error) {
    const auto* interrupted = dynamic_cast<const collectives::Interrupted*>(&error);
    lock.unlock();
    abort_state_.on_current_exception();
    lock.lock();
    abandon(interrupted != nullptr ? interrupted->peer() : kEveryPeer);
    return true;
  }
}

bool Transfers::advance(Lock& lock) {
  return attempt(lock, [this] { return has_work() && matcher_->advance(); });
}

void Transfers::start(Operation& operation) {
  if (!is_open_) open(operation);
  Lock lock(mutex_);
  if (abort_state_.ended()) throw abort_state_.failure_of(operation.transfer_title());
  operation.reset();
  if (timeline_.recording()) operation.submitted = Clock::now();
  bytes_ += operation.description.tensors[0].bytes();
  ++submissions_;
  attempt(lock, [&] {
    matcher_->add(operation);
    return matcher_->advance();
  });
  if (!has_work()) return;
  matcher_->streams().wake();
  if (is_idle_) work_.notify_one();
}

void Transfers::run(Operation& operation) {
  start(operation);
  wait(operation);
}

bool Transfers::wait_for(const Operation& operation, std::chrono::milliseconds timeout) {
  if (timeout.count() != 0) await(operation, Clock::now() + timeout);
  return operation.finished.load();
}

void Transfers::await(const Operation& operation, Clock::time_point deadline) {
  if (operation.finished.load()) return;
  const auto is_finished = [&] { return operation.finished.load(); };
  const bool has_deadline = deadline != Clock::time_point::max();
  Lock lock(mutex_);
  const BlockedTime::Scope blocked(blocked_);
  ++pollers_;
  ++operation.waiters;
  for (collectives::Backoff backoff(crowded_); !is_finished() && !operation.gpu.handed_over;) {
    if (advance(lock)) backoff.reset();
    if (is_finished()) break;
    lock.unlock();
    const bool goes_on = backoff.pause() && (!has_deadline || Clock::now() < deadline);
    lock.lock();
    if (!goes_on) break;
  }
  --pollers_;
  if (has_work()) {
    matcher_->streams().wake();
    if (is_idle_ || !is_finished()) work_.notify_one();
  }
  if (has_deadline) {
    finished_.wait_until(lock, deadline, is_finished);
  } else {
    finished_.wait(lock, is_finished);
  }
  --operation.waiters;
}

bool Transfers::set_callback(Operation& operation, const Operation::Callback& callback) {
  const Lock lock(mutex_);
  return operation.set_callback(callback);
}

void Transfers::serve() {
  collectives::Backoff::mark_background_thread();
  collectives::Backoff backoff(crowded_);
  Lock lock(mutex_);
  uint64_t seen = 0;
  for (int quiet_looks = 0; !stopped_;) {
    if (!has_work() || pollers_ != 0) {
      backoff.reset();
      quiet_looks = std::exchange(seen, submissions_) == submissions_ ? quiet_looks + 1 : 0;
      is_idle_ = quiet_looks > kLooksBeforeIdle;
      if (is_idle_) {
        work_.wait(lock);
      } else {
        work_.wait_for(lock, kLookInterval);
      }
      is_idle_ = false;
      continue;
    }
    const bool moved = advance(lock);
    if (moved) backoff.reset();
    lock.unlock();
    const bool goes_on = moved || backoff.pause();
    lock.lock();
    if (!goes_on) sleep(lock);
  }
}

void Transfers::sleep(Lock& lock) {
  collectives::Streams& streams = matcher_->streams();
  if (Clock::now() > give_up_at_) return abandon(kEveryPeer);
  streams.arm();
  const bool has_more = attempt(lock, [this] {
    if (!has_work() || matcher_->advance()) return true;
    matcher_->check_paths();
    matcher_->watch();
    return false;
  });
  if (has_more || stopped_) return streams.disarm();
  lock.unlock();
  streams.sleep();
  lock.lock();
}

void Transfers::finish(Operation& operation) {
  if (operation.submitted != Clock::time_point() && !operation.failure) timeline_.record_transfer(operation);
  last_finished_.description.terms.kind = operation.kind();
  last_finished_.envelope = operation.envelope;
  last_finished_at_ = {};
  operation.finish();
  finished_.notify_all();
}

Gpu::GpuExecutor::Finish Transfers::hand_over(Operation& operation) {
  on_gpu_.push_back(&operation);
  return [this, &operation](const Gpu::GpuExecutor::WorkResult& result) {
    const Lock lock(mutex_);
    if (result.kind == Gpu::GpuExecutor::WorkResult::Kind::kLaunched)
      launched_.add({wait_of(operation)}, result.running);
    take_gpu_result(operation, result, [&] { return abort_state_.failure_of(operation.transfer_title()); });
    std::erase(on_gpu_, &operation);
    finish(operation);
  };
}

void Transfers::abandon(std::optional<int> broken_peer) {
  if (!matcher_) return;
  const bool is_all_lost = broken_peer == kEveryPeer || abort_state_.alarm().raised();
  if (!is_all_lost) matcher_->streams().close();
  const auto is_readable = [&](int rank) { return !is_all_lost && rank != broken_peer; };
  for (Operation* operation : matcher_->abandon(is_readable)) {
    // The generation's failure would count this rank as cut short.
    operation->failure = operation->envelope.group->is_destroyed
                             ? Failure(Failure::Kind::kAborted, operation->transfer_title(),
                                       " failed: the group was destroyed")
                             : abort_state_.failure_of(operation->transfer_title());
    std::erase(on_gpu_, operation);
    finish(*operation);
  }
}

void Transfers::wind_down() {
  const Lock lock(mutex_);
  give_up_at_ = std::min(give_up_at_, Clock::now() + kTimeForLastBytes);
  abandon(std::nullopt);
}

void Transfers::stop() {
  const std::lock_guard opening(opening_);
  Lock lock(mutex_);
  if (!matcher_) return;
  finished_.wait(lock, [this] { return !has_work() && on_gpu_.empty(); });
  stopped_ = true;
  matcher_->streams().close();
  lock.unlock();
  work_.notify_one();
  progress_.join();
  lock.lock();
  matcher_.reset();
}

// A send and its receive have the same key, by which the launcher sees that neither is missing.
Activity::Wait Transfers::wait_of(const Operation& operation) const {
  const Envelope& envelope = operation.envelope;
  const int me = agent_.topology().rank();
  const auto [from, to] =
      operation.kind() == Kind::kSend ? std::pair(me, envelope.peer) : std::pair(envelope.peer, me);
  const uint64_t key =
      (static_cast<uint64_t>(from) << 32 | static_cast<uint32_t>(to)) * 0x9e3779b97f4a7c15 + envelope.tag;
  Activity::Wait wait{key, operation.transfer_title(), operation.first_seen, operation.timeout};
  wait.peer = envelope.peer;
  return wait;
}

void Transfers::observe(Activity& activity) {
  const Lock lock(mutex_);
  if (!matcher_) return;
  const Clock::time_point now = Clock::now();
  if (last_finished_.envelope.group && last_finished_at_ == Clock::time_point()) last_finished_at_ = now;
  if (last_finished_at_ > activity.last_finished_at) {
    activity.last_finished = last_finished_.transfer_title();
    activity.last_finished_at = last_finished_at_;
  }
  activity.blocked += blocked_.total();
  activity.bytes += bytes_;
  Operations waiting = on_gpu_;
  waiting.insert(waiting.end(), matcher_->unfinished().begin(), matcher_->unfinished().end());
  std::map<const GroupTraits*, Activity::Set> sets;
  for (Operation* operation : waiting) {
    const GroupTraits& group = *operation->envelope.group;
    if (!sets.contains(&group)) sets[&group] = Activity::Set::of(group);
    // A receive may be posted hours before anybody needs it.
    const bool is_awaited = operation->waiters != 0 || operation->callback;
    if (!is_awaited || operation->first_seen == Clock::time_point())
      operation->first_seen = is_awaited ? now : Clock::time_point();
    sets[&group].add(wait_of(*operation), is_awaited);
  }
  for (Activity::Wait& wait : launched_.observe(now)) sets[nullptr].add(std::move(wait));
  for (auto& [group, set] : sets) activity.sets.push_back(std::move(set));
}

}  // namespace roundel::runtime
