#pragma once

#include "runtime/elastic/differences.h"
#include "runtime/elastic/part_loader.h"

namespace roundel::runtime {

/// A program's elastic state and its newest commit: roundel_state of the C API. One thread at a time.
/// Everything throws Failure.
///
/// A commit needs a vote of all members, since until then a result may be the garbage of an aborted
/// collective.
///
/// Its replicated entries are in the pool's snapshots. Once it has joined it is partitioned: it then has
/// Parts too, and a PartLoader does its sync.
class State {
 public:
  /// A worker has one at a time, and outlives it.
  explicit State(Worker& worker);
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State();

  [[nodiscard]] Registries& registries() { return registries_; }
  [[nodiscard]] uint64_t sequence() const {
    return parts_ ? parts_->sequence.value_or(0) : worker_.progress.commit.sequence;
  }

  void set_completion(Completion completion) { awaits_copies_ = completion != Completion::kAtLaunch; }

  /// Gives every member rank 0's state, and commits that.
  void sync();

  /// Votes, and saves if `saves` or if the members are to change. Returns whether they are.
  [[nodiscard]] bool step(bool saves);

  /// Back to the newest commit, if there is one.
  void restore();

  /// Waits for the next generation, and brings the state back to its newest commit there.
  void recover();

  /// Whether the last sync or recovery has followed a change of the workers. It is equal on all ranks.
  [[nodiscard]] bool needs_reset() const { return needs_reset_; }

  // For a partitioned state. elastic.h documents them.
  void require_partitioned(const char* call) const;
  void join(bool rejoins = false);
  void load_objects();
  void load_tensors();
  [[nodiscard]] bool is_new_rank() const { return is_new_rank_; }
  void begin_update();
  /// Returns whether the members are to change.
  [[nodiscard]] bool end_update(bool is_complete);
  /// Whether no operation may be submitted now.
  [[nodiscard]] bool is_updating_in_place() const { return update_ && update_->snapshot != nullptr; }
  void detach(bool is_intact);
  [[nodiscard]] bool is_in_place() const { return pool_.current != nullptr && pool_.current->is_in_place(); }

 private:
  class Setback;

  struct Survivor {
    bool has_rolled_back = false;
    Checksums checksums{};
  };

  /// What rank 0 tells the others in a sync.
  struct SyncHeader {
    CommitId id;  ///< None for a state that has had no vote.
    uint64_t sequence = 0;
    uint64_t layout = 0;  ///< As in Checksums, like the next.
    uint64_t contents = 0;
    uint64_t from_disk = 0;
    uint64_t failed = 0;
    uint64_t gpu_bytes = 0;
    uint64_t has_trained = 0;
  };

  /// A vote that has succeeded, and what the save after it needs.
  struct Decision {
    uint64_t number = 0;
    bool changes = false;
    bool writes_checkpoint = false;
    SnapshotPool::Need need{};
    Snapshot* snapshot = nullptr;
  };
  enum class Motion : uint8_t { kCheck, kCopy, kInPlace };

  /// If `body` fails, this worker leaves the job for good.
  void or_leave(AbortState::Cause cause, const char* task, const std::function<void()>& body);
  /// Whether this is a newcomer that is to pass over the call.
  [[nodiscard]] bool is_alone(Context& context, const char* title);
  /// `number` is that of the commit, if it is a partitioned state's.
  [[nodiscard]] Decision vote(Context& context, Motion motion, uint64_t number);
  /// After the vote.
  void save(Context& context, Decision& decision);
  void drop_commit_for(Decision& decision);
  void note_step(Context& context);
  void require_no_update() const;
  void sync_parts();
  void conclude_sync(Context& context, bool is_from_disk);
  void synchronise(const Survivor* survivor, bool follows_change);
  [[nodiscard]] SyncHeader make_header(const Survivor* survivor, Snapshot*& source);
  /// The part of a save that may fail or wait.
  [[nodiscard]] SnapshotPool::Need prepare_to_save();
  void adopt(Snapshot& snapshot, Context& context, uint64_t number, bool writes_checkpoint = false);

  Worker& worker_;
  ControlChannel& channel_ = ControlChannel::get();
  Registries registries_;
  Registry& registry_ = registries_.replicated;
  Checkpointer checkpointer_{worker_};
  SnapshotPool pool_{checkpointer_};
  Transfer transfer_{worker_, pool_};
  bool has_trained_ = false;       ///< As in SnapshotPool::Need.
  uint64_t admitted_at_sync_ = 0;  ///< Operations on the GPU.
  bool awaits_copies_ = true;
  uint32_t unsaved_steps_ = 0;
  bool at_change_ = false;  ///< The last step has saved, and announced a change.
  bool needs_reset_ = false;
  Clock::time_point step_began_;
  std::exception_ptr setback_;  ///< With which this worker has left.

  std::optional<Parts> parts_;
  std::optional<PartLoader> loader_;  ///< During a sync.
  PartLoader::Style style_;
  bool needs_copies_ = false;  ///< As the last vote has found.
  bool is_new_rank_ = false;
  std::optional<Decision> update_;  ///< It has no snapshot if it is not in place.
};

}  // namespace roundel::runtime
