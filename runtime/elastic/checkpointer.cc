#include "runtime/elastic/checkpointer.h"

#include <cstdio>
#include <random>
#include <utility>

#include "common/quiet_thread.h"
#include "runtime/support/environment.h"

namespace roundel::runtime {
namespace {

// For the signal to come that the job's last checkpoint has delayed.
constexpr std::chrono::seconds kHoldAfterLast{1};

std::filesystem::path folder_from_environment() {
  const std::string folder = variable("ROUNDEL_CHECKPOINT_DIR");
  return folder.empty() ? "" : std::filesystem::absolute(folder);
}

uint64_t job_id() {
  static const uint32_t own = std::random_device()();
  return number_variable("ROUNDEL_JOB_ID", own) % (uint64_t{1} << 62);
}

}  // namespace

Checkpointer::Checkpointer()
    : folder_(folder_from_environment()),
      interval_(std::min<uint64_t>(number_variable("ROUNDEL_CHECKPOINT_INTERVAL", 60), UINT32_MAX)),
      lock_(folder_, job_id()),
      writer_(folder_, std::max<uint64_t>(number_variable("ROUNDEL_CHECKPOINT_KEEP", 2), 1)) {
  if (!is_on()) return;
  thread_ = start_quiet_thread("roundel-disk", [this] { serve(); });
  channel_.set_on_save([this](bool is_last) { ask(is_last); });
}

std::optional<uint64_t> Checkpointer::resume(Snapshot& snapshot) {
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
  const auto file = checkpoint::read_newest(folder_, [&](const checkpoint::Reader& reader) {
    snapshot.lay_out(reader.entries());
    // On the host, since this job may have no GPU.
    snapshot.gpu_buffer().release();
    if (snapshot.gpu_bytes() != 0) snapshot.gpu_buffer().allocate(snapshot.gpu_bytes());
    reader.read_all([&](size_t number) { return snapshot.contents(snapshot.entries()[number]); });
  });
  if (!file) return std::nullopt;
  writer_.note_whole(file->sequence());
  return file->sequence();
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

bool Checkpointer::withdraw() {
  if (!is_on()) return true;
  const Lock lock(mutex_);
  return is_withdrawn_ = writing_ == nullptr || writing_ != newest_;
}

void Checkpointer::before_vote() {
  if (!is_on()) return;
  Lock lock(mutex_);
  changed_.wait(lock, [this] { return holds_votes_until_ != Clock::time_point::max(); });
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
  if (is_last) holds_votes_until_ = Clock::time_point::max();
  is_wanted_ = true;
  begin_if_wanted();
}

void Checkpointer::begin_if_wanted() {
  if (!is_wanted_ || writing_ != nullptr || is_withdrawn_) return;
  is_wanted_ = false;
  writing_ = newest_;
  writing_sequence_ = sequence_;
  changed_.notify_all();
}

void Checkpointer::serve() {
  for (Lock lock(mutex_);;) {
    changed_.wait(lock, [this] { return writing_ != nullptr || is_closing_; });
    if (writing_ == nullptr) return;
    lock.unlock();
    const std::string error = write(*writing_, writing_sequence_);
    lock.lock();
    writing_ = nullptr;
    conclude(error);
    begin_if_wanted();
  }
}

std::string Checkpointer::write(const Snapshot& snapshot, uint64_t sequence) {
  try {
    writer_.write({sequence, snapshot.index(), [&](const checkpoint::Sink& sink) {
                     for (const Snapshot::Entry& entry : snapshot.entries()) snapshot.read(entry, sink);
                   }});
    return {};
  } catch (const std::exception& error) {
    return error.what();
  }
}

void Checkpointer::conclude(const std::string& error) {
  const bool is_last = holds_votes_until_ == Clock::time_point::max();
  // A vote may have been under way when the launcher asked.
  if (is_last && sequence_ > writing_sequence_) {
    asked_for_ = sequence_;
    is_wanted_ = true;
  }
  const bool answers = asked_for_ && writing_sequence_ >= *asked_for_;
  if (answers || error.empty()) channel_.report_saved(writing_sequence_, error, answers);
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
