#include "runtime/agent/control_channel.h"

#include <algorithm>
#include <csignal>
#include <cstdlib>

#include "common/quiet_thread.h"
#include "runtime/agent/agent.h"
#include "runtime/support/environment.h"
#include "runtime/support/printable.h"

namespace roundel::runtime {
namespace {

constexpr size_t kMostStackBytes = 32 << 10;

/// A signal is blocked while its handler runs.
bool is_in_signal_handler() {
  sigset_t blocked;
  ::pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
  return std::ranges::any_of(std::initializer_list<int>{SIGTERM, SIGINT, SIGHUP, SIGUSR1, SIGUSR2},
                             [&](int number) { return ::sigismember(&blocked, number) == 1; });
}

}  // namespace

// None is ever destroyed: its thread and its exit handler need it, and a forked child has neither.
ControlChannel& ControlChannel::get() {
  static std::atomic<ControlChannel*> channel = new ControlChannel(nullptr);
  if (const ControlChannel* parents = channel; parents->fork_depth_ != fork_depth())
    channel = new ControlChannel(parents->describe_stacks_);
  return *channel;
}

ControlChannel::ControlChannel(DescribeStacks describe) : describe_stacks_(std::move(describe)) { attach(); }

void ControlChannel::attach() {
  try {
    const std::string address = agent_address();
    if (address.empty() || connection_) return;
    connection_ = std::make_unique<AgentConnection>(address);
  } catch (const Failure&) {
    return;  // An init says why.
  }
  const std::string key = printable(variable("ROUNDEL_WORKER_KEY"), kMaxKeyBytes);
  Roundel__Wire__Attach attach = ROUNDEL__WIRE__ATTACH__INIT;
  attach.key = lend(key);
  send(ROUNDEL__WIRE__FROM_WORKER__BODY_ATTACH, attach);
  if (is_training_) report_training();
  start_quiet_thread("roundel-control", [this] { listen(); }).detach();
  ::on_exit(at_exit, this);
}

void ControlChannel::at_exit(int status, void* self) {
  ControlChannel& channel = *static_cast<ControlChannel*>(self);
  if (channel.fork_depth_ != fork_depth()) return;
  if (channel.is_training_) channel.end_training(status == 0 && !is_in_signal_handler());
  if (status != 0) channel.report_training(true);
}

void ControlChannel::begin_training() {
  is_training_ = true;
  has_finished_ = false;
  report_training();
}

void ControlChannel::end_training(bool has_finished) {
  is_training_ = false;
  has_finished_ = has_finished;
  if (has_finished) report_training();
}

void ControlChannel::note_step(std::chrono::milliseconds length) {
  constexpr int64_t kWorthTellingMs = 500;
  if (length.count() < kWorthTellingMs + longest_step_ms_ * 5 / 4) return;
  longest_step_ms_ = length.count();
  report_training();
}

void ControlChannel::report_training(bool has_failed) {
  Roundel__Wire__Training notice = ROUNDEL__WIRE__TRAINING__INIT;
  if (is_training_) notice.phase = ROUNDEL__WIRE__TRAINING__PHASE__BEGUN;
  if (has_finished_) notice.phase = ROUNDEL__WIRE__TRAINING__PHASE__FINISHED;
  if (has_failed) notice.phase = ROUNDEL__WIRE__TRAINING__PHASE__FAILED;
  notice.longest_step_ms = longest_step_ms_;
  send(ROUNDEL__WIRE__FROM_WORKER__BODY_TRAINING, notice);
}

void ControlChannel::set_on_save(OnSave on_save) {
  const std::lock_guard lock(mutex_);
  on_save_ = std::move(on_save);
}

void ControlChannel::report_saved(uint64_t sequence, const std::string& error, bool was_asked,
                                  SavedParts parts) {
  const std::string clean_error = printable(error, kMaxReasonBytes);
  Roundel__Wire__Saved notice = ROUNDEL__WIRE__SAVED__INIT;
  notice.sequence = sequence;
  notice.error = lend(clean_error);
  notice.was_asked = was_asked;
  notice.n_parts = parts.numbers.size();
  notice.parts = parts.numbers.data();
  notice.part_count = parts.count;
  notice.history = parts.history;
  send(ROUNDEL__WIRE__FROM_WORKER__BODY_SAVED, notice);
}

void ControlChannel::report_closing(uint64_t sequence, bool waits) {
  // The job may be without a launcher.
  constexpr std::chrono::seconds kPatience{2};
  if (!connection_) return;
  std::unique_lock lock(mutex_);
  awaits_answer_ = waits;
  Roundel__Wire__Closing notice = ROUNDEL__WIRE__CLOSING__INIT;
  notice.sequence = sequence;
  send(ROUNDEL__WIRE__FROM_WORKER__BODY_CLOSING, notice);
  answered_.wait_for(lock, kPatience, [this] { return !awaits_answer_; });
}

void ControlChannel::set_describe_stacks(DescribeStacks describe) {
  const std::lock_guard lock(mutex_);
  describe_stacks_ = std::move(describe);
}

void ControlChannel::listen() {
  try {
    while (const std::optional<Incoming> incoming = connection_->receive()) {
      const ToWorker& message = *incoming->message;
      if (message.body_case == ROUNDEL__WIRE__TO_WORKER__BODY_INQUIRY) answer_inquiry();
      if (message.body_case == ROUNDEL__WIRE__TO_WORKER__BODY_SAVE) obey(*message.save);
    }
  } catch (const std::exception&) {
    connection_->close();  // The agent then answers for us.
  }
}

void ControlChannel::answer_inquiry() {
  std::unique_lock lock(mutex_);
  const DescribeStacks describe = describe_stacks_;
  lock.unlock();
  std::string text = describe ? describe() : "";
  text.resize(std::min(text.size(), kMostStackBytes));
  Roundel__Wire__Stacks answer = ROUNDEL__WIRE__STACKS__INIT;
  answer.text = {text.size(), reinterpret_cast<uint8_t*>(text.data())};
  send(ROUNDEL__WIRE__FROM_WORKER__BODY_STACKS, answer);
}

void ControlChannel::obey(const Roundel__Wire__Save& save) {
  const std::lock_guard lock(mutex_);
  awaits_answer_ = false;
  answered_.notify_all();
  if (save.kind == ROUNDEL__WIRE__SAVE__KIND__NO_NEED) return;
  if (!on_save_) return report_saved(0, "it holds no commit", true);
  on_save_(save.kind == ROUNDEL__WIRE__SAVE__KIND__LAST);
}

}  // namespace roundel::runtime
