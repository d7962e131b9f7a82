#pragma once

#include <deque>

#include "runtime/elastic/checkpointer.h"
#include "runtime/elastic/registry.h"
#include "runtime/worker.h"

namespace roundel::runtime {

/// What a program must not lose, and its newest commit. One thread at a time. Everything throws Failure.
///
/// Only a vote of all members makes a commit: until then a result may be the garbage of an aborted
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

  /// Gives every member rank 0's state, and commits that.
  void sync();

  /// Votes, and saves if `saves` or if the members are to change. Returns whether they are.
  [[nodiscard]] bool step(bool saves);

  /// Back to the newest commit, if there is one.
  void restore();

  /// Joins the next generation, and brings the state back to its newest commit there.
  void recover();

 private:
  /// What rank 0 tells the others in a sync.
  struct Offer {
    CommitId id;  ///< None for a state that has had no vote.
    uint64_t sequence = 0;
    uint64_t from_disk = 0;
    uint64_t failed = 0;
  };

  void synchronise(bool at_commit);
  [[nodiscard]] Offer make_offer(bool at_commit, Snapshot*& offered);
  void transfer(Context& context, const std::vector<uint64_t>& receivers, Snapshot& snapshot);
  /// Neither the current one nor the one on its way to the disk.
  [[nodiscard]] Snapshot& spare();
  void adopt(Snapshot& snapshot, Context& context, uint64_t number);

  Worker& worker_;
  Registry registry_;
  std::deque<Snapshot> snapshots_;
  Snapshot* current_ = nullptr;  ///< Holds the worker's newest commit.
  Checkpointer checkpointer_;
  uint32_t unsaved_steps_ = 0;
  bool at_change_ = false;  ///< The last step has saved, and announced a change.
};

}  // namespace roundel::runtime
