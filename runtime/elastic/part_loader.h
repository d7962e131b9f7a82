#pragma once

#include "runtime/elastic/parts.h"
#include "runtime/elastic/transfer.h"

namespace roundel::runtime {

/// One sync of a partitioned state, up to its commit: finds the newest commit that is whole, in the ranks'
/// memory or on disk, and gives every rank its share. Its calls are collective, and throw Failure.
class PartLoader {
 public:
  /// How the program commits. A newcomer learns it here.
  struct Style {
    bool is_in_place = false;
    bool wants_copies = false;
  };
  /// What a worker's State has.
  struct Means {
    Registries& registries;
    Parts& parts;
    SnapshotPool& pool;
    Transfer& transfer;
    Checkpointer& checkpointer;
    Style& style;
    Progress& progress;
  };

  PartLoader(Context& context, Means means) : context_(context), means_(means) {}

  /// The steps, in order. Each does nothing the second time. What the first throws, unless the generation has
  /// ended, no worker could overcome.
  void find();
  void load_objects();
  void load_tensors();

  /// With no commit to go on from, the state is a fresh one.
  [[nodiscard]] bool is_fresh() const { return !sequence_; }
  [[nodiscard]] uint64_t sequence() const { return sequence_.value_or(0); }
  [[nodiscard]] bool is_from_disk() const { return is_from_disk_; }
  [[nodiscard]] bool follows_change() const { return follows_change_; }
  [[nodiscard]] bool is_new_rank() const { return is_new_rank_; }
  /// For a fresh state, once all is tracked: gives every rank the replicated entries of rank 0.
  void spread_fresh();

 private:
  struct Claim;
  /// Who holds what of one commit.
  struct Coverage {
    CommitId id;
    std::vector<int> holders{};               ///< Of the replicated entries.
    std::vector<std::vector<int>> by_part{};  ///< Likewise.
    bool is_in_place = false;
    bool is_on_gpu = false;
    bool has_shards = false;
    bool has_all_shards = false;
    std::vector<int> lost{};  ///< The parts that are needed, and that nobody holds.
  };

  [[nodiscard]] std::vector<Claim> gather_claims();
  [[nodiscard]] Coverage cover(CommitId id, const std::vector<Claim>& claims) const;
  void select_parts(CommitId id);
  [[nodiscard]] bool read_checkpoint();
  [[nodiscard]] std::string read_own_parts(const std::filesystem::path& folder, checkpoint::PartId first);
  /// Returns false if a broadcast is better.
  [[nodiscard]] bool send_replicated();
  void broadcast_replicated(int source, bool has_them);
  void adopt_replicated();
  void fetch_per_rank();

  Context& context_;
  Engine& world_ = *context_.sets().engine(0);
  const int rank_ = context_.topology().rank();
  Means means_;
  int steps_done_ = 0;
  std::optional<uint64_t> sequence_;
  Coverage coverage_;
  bool is_from_disk_ = false;
  bool follows_change_ = false;
  bool is_new_rank_ = false;
  Snapshot* replicated_ = nullptr;
  Snapshot received_;
  const Snapshot* per_rank_ = &received_;
};

}  // namespace roundel::runtime
