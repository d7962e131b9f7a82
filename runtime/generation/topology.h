#pragma once

#include <span>
#include <string>
#include <vector>

#include "collectives/layout.h"
#include "common/ranks.h"

namespace roundel::runtime {

/// What roundel_rank() and its like return.
struct RankInfo {
  int rank = 0;
  int size = 1;
  int local_rank = 0;
  int local_size = 1;
  int cross_rank = 0;
  int cross_size = 1;

  bool operator==(const RankInfo&) const = default;
};

/// The hosts of one generation, and which ranks each has. Never changes.
class Topology {
 public:
  struct Host {
    std::string name;
    int workers;
    std::string rack{};
    bool leaves = false;  ///< It is there only to pass its state on.
  };

  /// A world of one.
  Topology() : Topology({{"localhost", 1}}, 0, 0, 1) {}
  /// `hosts` are in rank order.
  Topology(std::vector<Host> hosts, int rank, int local_rank, int workers_on_machine);

  [[nodiscard]] int rank() const { return world_.me(); }
  [[nodiscard]] int size() const { return world_.size(); }
  /// It counts a host with several runs of ranks as one, which world() does not.
  [[nodiscard]] const RankInfo& rank_info() const { return rank_info_; }
  [[nodiscard]] int workers_on_machine() const { return workers_on_machine_; }

  [[nodiscard]] bool is_homogeneous() const { return is_homogeneous_; }

  [[nodiscard]] const collectives::Layout& world() const { return world_; }

  /// A host is listed once for each run of its ranks.
  [[nodiscard]] const Host& host_of(int rank) const { return hosts_[world_.host_of(rank)]; }

  /// Of some sorted ranks, among which is this one.
  [[nodiscard]] collectives::Layout layout_of(const std::vector<int>& ranks) const;

  /// Throws Failure unless these sorted ranks can be the members of `what`, such as "a process set".
  void check_ranks(const std::vector<int>& ranks, const std::string& what) const;

  /// "rank 2 on gpu1".
  [[nodiscard]] std::string describe(int rank) const;

 private:
  std::vector<Host> hosts_;
  collectives::Layout world_;
  int workers_on_machine_;
  RankInfo rank_info_;
  bool is_homogeneous_ = true;
};

}  // namespace roundel::runtime
