#pragma once

#include <thread>

#include "checkpoint/folder.h"
#include "checkpoint/folder_lock.h"
#include "runtime/agent/control_channel.h"
#include "runtime/elastic/parts.h"
#include "runtime/worker.h"

namespace roundel::runtime {

/// Writes a worker's newest commit to disk, in the background: now and then on rank 0, and on any rank when
/// the launcher asks. Call it from the state's thread.
///
/// Of a partitioned state each rank writes its own part. They must all write the same commit, so their wishes
/// go into the vote. The thread first copies the part, and the commit may then be overwritten.
class Checkpointer {
 public:
  /// From the variables that the launcher's flags set. With no folder it does nothing. Throws Failure.
  explicit Checkpointer(const Worker& worker);
  Checkpointer(const Checkpointer&) = delete;
  Checkpointer& operator=(const Checkpointer&) = delete;
  ~Checkpointer() { close(); }

  [[nodiscard]] bool is_on() const { return !folder_.empty(); }

  /// For rank 0 of a job that has no commit: claims the folder, and calls `read` as read_newest() does.
  /// Returns the commit's number. Throws Failure if the job must not run with this folder.
  [[nodiscard]] std::optional<uint64_t> resume(const std::function<void(const checkpoint::Reader&)>& read);
  /// For every rank that has read a part of it.
  void note_resumed(uint64_t sequence);

  /// This is now the newest commit. It must stay as it is until withdraw(), and while is_writing().
  void publish(const Snapshot& snapshot, uint64_t sequence, bool is_rank_0);
  /// The same for a partitioned state. `is_due` is the result of the vote.
  void publish(const Snapshot& snapshot, const HeldParts& parts, bool is_due);
  /// Before the newest commit is overwritten. Returns false if it is being written, which for a partitioned
  /// state it waits out.
  [[nodiscard]] bool withdraw();
  /// Until the parts that are being written have been copied, or until they are on disk.
  void await_copy();
  void await_write();
  /// For a partitioned state: no commit is there, and it may be long before the next.
  void retract();
  [[nodiscard]] bool is_writing(const Snapshot& snapshot) const {
    return writing_.load() == &snapshot && !is_copied_;
  }

  /// For the vote on a commit of a partitioned state. It is written if a rank wants that, and none is busy.
  struct Ballot {
    bool wants = false;
    bool is_busy = false;
  };
  [[nodiscard]] Ballot ballot(bool is_rank_0);

  /// Waits while the commit is written that is to be the job's last. Throws Failure if a new job has failed
  /// to write its first.
  void before_vote();

  /// Writes the newest commit, unless it is on disk, and closes.
  void finish();
  /// Has it written if the launcher finds that no other worker can.
  void offer_newest() { channel_.report_closing(sequence_, true); }
  /// Returns once nothing is being written, and nothing will be.
  void close();
  /// After close(), at the job's end.
  void release_folder() const { lock_.remove_file(); }

 private:
  using Clock = std::chrono::steady_clock;
  using Lock = std::unique_lock<std::mutex>;

  void ask(bool is_last);
  void begin_if_wanted();
  void serve();
  void await_copy(Lock& lock);
  void write_whole();
  void write_parts(SavedParts& saved);
  void conclude(const std::string& error, SavedParts saved);

  const Worker& worker_;
  const std::filesystem::path folder_;
  const std::chrono::seconds interval_;
  ControlChannel& channel_ = ControlChannel::get();
  checkpoint::FolderLock lock_;
  checkpoint::FolderWriter writer_;  ///< The thread's, while it is writing.
  bool shares_lock_ = false;
  Clock::time_point due_;

  std::mutex mutex_;  ///< Guards all below.
  std::condition_variable changed_;
  const Snapshot* newest_ = nullptr;
  const HeldParts* newest_parts_ = nullptr;
  uint64_t sequence_ = 0;
  bool is_withdrawn_ = false;
  std::atomic<const Snapshot*> writing_ = nullptr;
  const HeldParts* writing_parts_ = nullptr;
  std::atomic<bool> is_copied_ = false;
  uint64_t writing_sequence_ = 0;
  std::optional<Clock::time_point> awaits_vote_until_;  ///< It has been asked, and then writes without one.
  bool is_wanted_ = false;
  std::optional<uint64_t> asked_for_;  ///< The launcher waits for at least this commit.
  Clock::time_point holds_votes_until_;
  std::string first_error_;  ///< Of commit 0.
  bool has_warned_ = false;
  bool is_last_write_ = false;
  bool is_closing_ = false;
  std::thread thread_;
};

}  // namespace roundel::runtime
