#pragma once

#include "runtime/elastic/registry.h"
#include "runtime/elastic/transfer.h"

namespace roundel::runtime {

/// A program's elastic state and its newest commit: roundel_state of the C API. One thread at a time.
/// Everything throws Failure.
///
/// A commit needs a vote of all members, since until then a result may be the garbage of an aborted
/// collective.
class State {
 public:
  /// A worker has one at a time, and outlives it.
  explicit State(Worker& worker);
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State();

  [[nodiscard]] Registry& registry() { return registry_; }
  [[nodiscard]] uint64_t sequence() const { return worker_.progress.commit.sequence; }

  void set_completion(Completion completion) { awaits_copies_ = completion != Completion::kAtLaunch; }

  /// Gives every member rank 0's state, and commits that.
  void sync();

  /// Votes, and saves if `saves` or if the members are to change. Returns whether they are.
  [[nodiscard]] bool step(bool saves);

  /// Back to the newest commit, if there is one.
  void restore();

  /// Waits for the next generation, and brings the state back to its newest commit there.
  void recover();

 private:
  /// What rank 0 tells the others in a sync.
  struct SyncHeader {
    CommitId id;  ///< None for a state that has had no vote.
    uint64_t sequence = 0;
    uint64_t from_disk = 0;
    uint64_t failed = 0;
    uint64_t gpu_bytes = 0;
    uint64_t has_trained = 0;
  };

  void synchronise(bool at_commit);
  [[nodiscard]] SyncHeader make_header(bool at_commit, Snapshot*& source);
  /// The part of a save that may fail or wait.
  [[nodiscard]] SnapshotPool::Need prepare_to_save();
  void adopt(Snapshot& snapshot, Context& context, uint64_t number);

  Worker& worker_;
  Registry registry_;
  Checkpointer checkpointer_;
  SnapshotPool pool_{checkpointer_};
  Transfer transfer_{worker_, pool_};
  bool has_trained_ = false;       ///< As in SnapshotPool::Need.
  uint64_t admitted_at_sync_ = 0;  ///< Operations on the GPU.
  bool awaits_copies_ = true;
  uint32_t unsaved_steps_ = 0;
  bool at_change_ = false;  ///< The last step has saved, and announced a change.
};

}  // namespace roundel::runtime
