#pragma once

#include <array>
#include <deque>

#include "runtime/elastic/progress.h"
#include "runtime/elastic/registry.h"
#include "runtime/generation/context.h"

namespace roundel::runtime {

/// What one rank has of a commit, apart from the replicated entries. It is all in the host's memory.
struct Part {
  /// A rank's place among those that have the same shards.
  struct Replica {
    int set = 0;  ///< Counts from 0.
    int index = 0;
    int count = 1;
  };

  int rank = 0;
  Replica replica;
  Snapshot per_rank;
  Snapshot shards;  ///< Empty in a copy that a replica holds.
};

/// The parts that a worker holds of one commit: its own first, and then those of which it is the buddy.
struct HeldParts {
  CommitId id;  ///< None unless they are complete.
  int ranks = 0;
  int replica_sets = 0;
  std::deque<Part> parts;

  [[nodiscard]] const Snapshot& shards_of(const Part& part) const {
    return part.replica.set == parts.front().replica.set ? parts.front().shards : part.shards;
  }
};

/// Keeps each rank's part of a commit twice, on two hosts. Everything throws Failure.
///
/// The next commit's parts are staged beside the current ones before the vote. So if any rank has seen the
/// vote succeed, all hold them, and otherwise all hold the ones before.
class Parts {
 public:
  /// Keeps the reference.
  explicit Parts(Registries& registries) : registries_(registries) {}

  [[nodiscard]] HeldParts& current() { return held_[current_]; }
  [[nodiscard]] const HeldParts& current() const { return held_[current_]; }
  [[nodiscard]] HeldParts& staged() { return held_[1 - current_]; }

  /// Collective. Chooses the buddies, and checks that the ranks' shards fit together.
  void plan(Context& context);
  /// Whether that has been done in this generation.
  [[nodiscard]] bool has_plan(const Context& context) const { return planned_in_ == context.name_commit(0); }
  /// Whether this rank's shards are still those of the plan.
  [[nodiscard]] bool fits_plan() const { return registries_.shards.layout_hash() == planned_layout_; }

  /// The steps of a commit, in order. The second is collective, and a rank for which the first has failed
  /// sends nothing of use.
  void stage();
  void exchange(Context& context, CommitId id, bool has_staged);
  void promote() { current_ = 1 - current_; }
  /// Of the newest commit whose vote this worker has seen succeed.
  std::optional<uint64_t> sequence;

  /// Tells the launcher which parts of its commit this worker holds.
  void list_in(Progress& progress) const;

  /// Saves the per-rank entries into the current commit again. Returns the name of one that has changed, if
  /// any.
  [[nodiscard]] std::string refresh_per_rank();

 private:
  [[nodiscard]] std::string check_tiling(Engine& world);

  Registries& registries_;
  std::array<HeldParts, 2> held_;
  int current_ = 0;

  CommitId planned_in_;  ///< Its generation.
  uint64_t planned_layout_ = 0;
  uint64_t checked_layouts_ = 0;  ///< A hash of all ranks'.
  int replica_sets_ = 0;
  std::vector<Part::Replica> replicas_;  ///< By rank.
  int buddy_ = -1;
  std::vector<int> owners_;  ///< This rank, and those of which it is the buddy.
  Snapshot earlier_per_rank_;
};

}  // namespace roundel::runtime
