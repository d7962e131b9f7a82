#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <vector>

namespace roundel::collectives::nccl {

/// Puts the items of overlapping groups into one order, without which their kernels would wait for each other
/// in a circle. It is Skeen's algorithm: each member proposes a number, the group takes the highest, and an
/// item is due when nothing can get ahead of it any more. No I/O, and no lock.
template <class Item>
class LaunchOrder {
 public:
  struct Timestamp {
    uint64_t number;
    uint64_t group;
    auto operator<=>(const Timestamp&) const = default;
  };

  [[nodiscard]] Timestamp propose(uint64_t group) {
    return line_.try_emplace({++clock_, group}).first->first;
  }
  void withdraw(Timestamp proposal) { line_.erase(proposal); }

  /// `agreed` is the highest number that a member has proposed.
  void confirm(Timestamp proposal, uint64_t agreed, Item item) {
    line_.erase(proposal);
    line_[{agreed, proposal.group}] = std::move(item);
    clock_ = std::max(clock_, agreed);
  }

  /// Proposals count.
  [[nodiscard]] bool empty() const { return line_.empty(); }
  [[nodiscard]] bool has_due() const { return !empty() && line_.begin()->second.has_value(); }
  [[nodiscard]] Item take_due() { return *std::move(line_.extract(line_.begin()).mapped()); }

  [[nodiscard]] std::vector<Item> take_all() {
    std::vector<Item> items;
    for (auto& [timestamp, item] : line_) {
      if (item) items.push_back(*std::move(item));
    }
    line_.clear();
    return items;
  }

 private:
  uint64_t clock_ = 0;
  std::map<Timestamp, std::optional<Item>> line_;
};

}  // namespace roundel::collectives::nccl
