#include "runtime/elastic/checkpointer.h"

#include <array>
#include <cstdio>
#include <deque>
#include <random>
#include <utility>

#include "checkpoint/checksum.h"
#include "common/quiet_thread.h"
#include "runtime/elastic/part_file.h"
#include "runtime/support/environment.h"

namespace roundel::runtime {
namespace {

// For the signal to come that the job's last checkpoint has delayed.
constexpr std::chrono::seconds kHoldAfterLast{1};
// With longer steps, all ranks are most likely at the same commit when they are asked.
constexpr std::chrono::seconds kWaitForVote{1};

std::filesystem::path folder_from_environment() {
  const std::string folder = variable("ROUNDEL_CHECKPOINT_DIR");
  return folder.empty() ? "" : std::filesystem::absolute(folder);
}

uint64_t job_id() {
  static const uint32_t own = std::random_device()();
  return number_variable("ROUNDEL_JOB_ID", own);
}

uint64_t folder_owner() {
  return number_variable("ROUNDEL_CHECKPOINT_OWNER", job_id()) % (uint64_t{1} << 62);
}

}  // namespace

Checkpointer::Checkpointer(const Worker& worker)
    : worker_(worker),
      folder_(folder_from_environment()),
      interval_(std::min<uint64_t>(number_variable("ROUNDEL_CHECKPOINT_INTERVAL", 60), UINT32_MAX)),
      lock_(folder_, folder_owner()),
      writer_(folder_, std::max<uint64_t>(number_variable("ROUNDEL_CHECKPOINT_KEEP", 2), 1)) {
  if (!is_on()) return;
  thread_ = start_quiet_thread("roundel-disk", [this] { serve(); });
  channel_.set_on_save([this](bool is_last) { ask(is_last); });
}

std::optional<uint64_t> Checkpointer::resume(const std::function<void(const checkpoint::Reader&)>& read) {
  if (!is_on()) return std::nullopt;
  try {
    writer_.probe();
  } catch (const Failure& failure) {
    // Removing an old checkpoint may make room.
    const bool is_full = std::string_view(failure.what()).ends_with(errno_text(ENOSPC));
    if (!is_full || checkpoint::list_folder(folder_).empty())
      throw Failure(failure.kind(), failure.what(),
                    "; give --checkpoint-dir a folder that every host can write");
  }
  lock_.acquire();
  const auto file = checkpoint::read_newest(folder_, read);
  if (!file) return std::nullopt;
  note_resumed(file->sequence());
  writer_.mark_passed_over(file->sequence());
  return file->sequence();
}

void Checkpointer::note_resumed(uint64_t sequence) { writer_.note_whole(sequence); }

void Checkpointer::await_write() {
  Lock lock(mutex_);
  changed_.wait(lock, [this] { return writing_ == nullptr; });
}

void Checkpointer::await_copy() {
  Lock lock(mutex_);
  await_copy(lock);
}

// The first is due at once, so that the job can always resume.
void Checkpointer::publish(const Snapshot& snapshot, uint64_t sequence, bool is_rank_0) {
  if (!is_on()) return;
  if (!std::exchange(shares_lock_, true)) lock_.share();
  const Lock lock(mutex_);
  newest_ = &snapshot;
  sequence_ = sequence;
  is_withdrawn_ = false;
  if (is_rank_0 && writing_ == nullptr && Clock::now() >= due_) {
    due_ = Clock::now() + interval_;
    is_wanted_ = true;
  }
  begin_if_wanted();
}

void Checkpointer::publish(const Snapshot& snapshot, const HeldParts& parts, bool is_due) {
  if (!is_on()) return;
  if (!std::exchange(shares_lock_, true)) {
    lock_.share();
    if (std::error_code ignored; !lock_.is_held() && !std::filesystem::exists(folder_, ignored)) {
      std::fprintf(
          stderr,
          "roundel: this host does not see the folder %s, which rank 0 has made; unless all hosts share "
          "it, no checkpoint will be whole\n",
          folder_.c_str());
    }
  }
  Lock lock(mutex_);
  newest_ = &snapshot;
  newest_parts_ = &parts;
  sequence_ = parts.id.sequence;
  is_withdrawn_ = false;
  // The job may have gone back to an older commit.
  if (asked_for_) asked_for_ = std::min(*asked_for_, sequence_);
  if (is_due) {
    due_ = Clock::now() + interval_;
    awaits_vote_until_.reset();
    is_wanted_ = true;
  }
  begin_if_wanted();
  // A program that writes to its tensors outside an update says so only afterwards.
  if (snapshot.is_in_place()) await_copy(lock);
}

Checkpointer::Ballot Checkpointer::ballot(bool is_rank_0) {
  if (!is_on()) return {};
  const Lock lock(mutex_);
  if (awaits_vote_until_) awaits_vote_until_ = Clock::now() + kWaitForVote;
  return {awaits_vote_until_ || (is_rank_0 && Clock::now() >= due_), writing_ != nullptr};
}

void Checkpointer::await_copy(Lock& lock) {
  changed_.wait(lock, [this] { return writing_ == nullptr || writing_parts_ == nullptr || is_copied_; });
}

bool Checkpointer::withdraw() {
  if (!is_on()) return true;
  Lock lock(mutex_);
  await_copy(lock);
  return is_withdrawn_ = newest_ == nullptr || !is_writing(*newest_);
}

void Checkpointer::retract() {
  if (!is_on()) return;
  Lock lock(mutex_);
  await_copy(lock);
  newest_ = nullptr;
  is_wanted_ = false;
  awaits_vote_until_.reset();
  if (std::exchange(asked_for_, std::nullopt)) channel_.report_saved(0, "it holds no commit", true);
  holds_votes_until_ = {};
}

void Checkpointer::before_vote() {
  if (!is_on()) return;
  Lock lock(mutex_);
  changed_.wait(lock, [this] { return holds_votes_until_ != Clock::time_point::max(); });
  await_copy(lock);
  const Clock::time_point until = holds_votes_until_;
  const std::string error = first_error_;
  lock.unlock();
  if (!error.empty())
    throw Failure(Failure::Kind::kSystem, error, "; give --checkpoint-dir a folder with room for two");
  std::this_thread::sleep_until(until);
}

void Checkpointer::finish() {
  {
    const Lock lock(mutex_);
    awaits_vote_until_.reset();
    is_wanted_ = true;
    begin_if_wanted();
  }
  close();
  channel_.report_closing(sequence_, false);
}

void Checkpointer::close() {
  if (!thread_.joinable()) return;
  Lock lock(mutex_);
  is_last_write_ = true;
  // Until then the launcher may ask, and must be kept waiting.
  changed_.wait(lock, [this] { return writing_ == nullptr; });
  lock.unlock();
  channel_.set_on_save(nullptr);
  lock.lock();
  is_closing_ = true;
  lock.unlock();
  changed_.notify_all();
  thread_.join();
}

void Checkpointer::ask(bool is_last) {
  const Lock lock(mutex_);
  if (newest_ == nullptr) return channel_.report_saved(0, "it holds no commit", true);
  asked_for_ = sequence_;
  awaits_vote_until_.reset();
  if (is_last) holds_votes_until_ = Clock::time_point::max();
  if (newest_parts_ != nullptr && !is_last && !worker_.is_between_generations()) {
    awaits_vote_until_ = Clock::now() + kWaitForVote;
    return changed_.notify_all();
  }
  is_wanted_ = true;
  begin_if_wanted();
}

void Checkpointer::begin_if_wanted() {
  if (!is_wanted_ || writing_ != nullptr || is_withdrawn_ || newest_ == nullptr) return;
  is_wanted_ = false;
  is_copied_ = false;
  writing_ = newest_;
  writing_parts_ = newest_parts_;
  writing_sequence_ = sequence_;
  changed_.notify_all();
}

void Checkpointer::serve() {
  for (Lock lock(mutex_);;) {
    if (awaits_vote_until_ && Clock::now() >= *awaits_vote_until_) {
      awaits_vote_until_.reset();
      is_wanted_ = asked_for_.has_value();
      begin_if_wanted();
    }
    if (writing_ == nullptr) {
      if (is_closing_) return;
      awaits_vote_until_ ? (void)changed_.wait_until(lock, Clock::time_point(*awaits_vote_until_))
                         : changed_.wait(lock);
      continue;
    }
    lock.unlock();
    std::string error;
    SavedParts saved;
    try {
      writing_parts_ == nullptr ? write_whole() : write_parts(saved);
    } catch (const std::exception& failure) {
      error = failure.what();
    }
    lock.lock();
    writing_ = nullptr;
    conclude(error, std::move(saved));
    begin_if_wanted();
  }
}

void Checkpointer::write_whole() {
  const Snapshot& snapshot = *writing_;
  writer_.write({writing_sequence_, snapshot.index(), [&](const checkpoint::Sink& sink) {
                   for (const Snapshot::Entry& entry : snapshot.entries()) snapshot.read(entry, sink);
                 }});
}

void Checkpointer::write_parts(SavedParts& saved) {
  if (writer_.is_known_whole(writing_sequence_)) return;
  const HeldParts& held = *writing_parts_;
  const std::array<uint64_t, 3> origin{job_id(), held.id.epoch, held.id.counter};
  checkpoint::Checksum history;
  history.add(std::as_bytes(std::span(origin)));
  saved = {{}, static_cast<uint32_t>(held.ranks), history.value() >> 32};
  // The owners of its copies may be dead.
  const size_t count = worker_.is_between_generations() ? held.parts.size() : 1;
  std::deque<PartFile> files;
  for (size_t i = 0; i < count; ++i) files.emplace_back(*writing_, held, held.parts[i], saved.history);
  {
    const Lock lock(mutex_);
    is_copied_ = true;
  }
  changed_.notify_all();
  for (; !files.empty(); files.pop_front()) {
    const checkpoint::Commit commit = files.front().commit();
    writer_.write(commit);
    saved.numbers.push_back(commit.part.value_or(checkpoint::PartId()).number);
  }
}

void Checkpointer::conclude(const std::string& error, SavedParts saved) {
  const bool is_last = holds_votes_until_ == Clock::time_point::max();
  // A vote may have been under way when the launcher asked.
  if (is_last && sequence_ > writing_sequence_) {
    asked_for_ = sequence_;
    is_wanted_ = true;
  }
  const bool answers = asked_for_ && !awaits_vote_until_ && writing_sequence_ >= *asked_for_;
  if (answers || error.empty()) channel_.report_saved(writing_sequence_, error, answers, std::move(saved));
  if (answers) asked_for_.reset();
  if (answers && is_last) holds_votes_until_ = Clock::now() + kHoldAfterLast;
  changed_.notify_all();

  if (writing_sequence_ == 0 && !is_last_write_ && !answers) {
    first_error_ = error;
  } else if (!std::exchange(has_warned_, !error.empty()) && !error.empty() && !answers) {
    std::fprintf(stderr, "roundel: %s; training goes on, and the last checkpoint stays\n", error.c_str());
  }
}

}  // namespace roundel::runtime
