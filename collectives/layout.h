#pragma once

#include <algorithm>
#include <span>
#include <vector>

namespace roundel::collectives {

/// Who is in a group, and where. A member is a position in `ranks`; the members of a host are consecutive,
/// and the first of them is its leader, which speaks for it in Group::exchange().
class Layout {
 public:
  /// `ranks` is sorted, and `host_sizes` adds up to their number. `me` is a member.
  Layout(std::vector<int> ranks, std::span<const int> host_sizes, int me)
      : ranks_(std::move(ranks)), me_(me) {
    starts_.push_back(0);
    for (const int size : host_sizes) {
      starts_.push_back(starts_.back() + size);
      largest_host_ = std::max(largest_host_, size);
    }
    host_ = host_of(me);
  }

  [[nodiscard]] int size() const { return static_cast<int>(ranks_.size()); }
  [[nodiscard]] int me() const { return me_; }
  /// The member's rank in the job, by which alarms and providers know it.
  [[nodiscard]] int rank(int member) const { return ranks_[member]; }
  [[nodiscard]] std::span<const int> ranks() const { return ranks_; }
  /// The member that has this rank in the job, or -1.
  [[nodiscard]] int member_of(int rank) const {
    const auto found = std::lower_bound(ranks_.begin(), ranks_.end(), rank);
    return found != ranks_.end() && *found == rank ? static_cast<int>(found - ranks_.begin()) : -1;
  }

  [[nodiscard]] int hosts() const { return static_cast<int>(starts_.size()) - 1; }
  [[nodiscard]] int host() const { return host_; }
  [[nodiscard]] int host_of(int member) const {
    return static_cast<int>(std::upper_bound(starts_.begin(), starts_.end(), member) - starts_.begin()) - 1;
  }
  /// The host's first member. `host` may be hosts(), which gives size().
  [[nodiscard]] int leader(int host) const { return starts_[host]; }
  [[nodiscard]] int host_size(int host) const { return starts_[host + 1] - starts_[host]; }
  [[nodiscard]] int largest_host() const { return largest_host_; }

  [[nodiscard]] int local_size() const { return host_size(host_); }
  [[nodiscard]] int local_index() const { return me_ - leader(host_); }
  [[nodiscard]] bool is_leader() const { return local_index() == 0; }

 private:
  std::vector<int> ranks_;
  std::vector<int> starts_;
  int me_;
  int host_ = 0;
  int largest_host_ = 0;
};

/// Of offsets with one for each member and one for the end, those at which a host begins, and the end.
[[nodiscard]] inline std::vector<size_t> host_offsets(const Layout& layout, std::span<const size_t> offsets) {
  std::vector<size_t> starts(layout.hosts() + 1);
  for (int host = 0; host <= layout.hosts(); ++host) starts[host] = offsets[layout.leader(host)];
  return starts;
}

}  // namespace roundel::collectives
