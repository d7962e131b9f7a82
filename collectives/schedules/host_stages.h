#pragma once

#include "collectives/schedules/schedule.h"
#include "collectives/schedules/tiling.h"

namespace roundel::collectives::schedules {

/// The stages within a host that schedules have in common: how the members' inputs reach the rails, and how
/// the rails' results reach the members. A slab's shared memory holds a result for each rail, and then, in a
/// reduction, each member's term for each rail.
class HostStages {
 public:
  /// The tensor's elements from `first_input` on are the member's input, and those of `kept` its output.
  struct Tensors {
    size_t size;  ///< Of an element.
    size_t first_input;
    Slice kept;
  };

  HostStages(const Member& member, Tiling tiling, int rails, const Tensors& tensors)
      : member_(member),
        tiling_(std::move(tiling)),
        rails_(rails),
        tensors_(tensors),
        tile_(tiling_.length(tiling_.all())) {}

  [[nodiscard]] const Tiling& tiling() const { return tiling_; }
  [[nodiscard]] size_t tile_length() const { return tile_; }
  [[nodiscard]] bool is_on_a_rail() const { return member_.local < rails_; }
  /// With terms of this size, or 0 for none.
  [[nodiscard]] size_t shared_bytes(size_t term_size) const {
    return results_bytes() + rails_ * round_up(tile_ * term_size, kCacheLine) * member_.local_size();
  }

  /// Of this member's rail.
  template <class Visit>
  void for_each_run(size_t slab, Blocks blocks, Visit visit) const {
    tiling_.for_each_run(slab, member_.local, blocks, visit);
  }

  [[nodiscard]] Address input(size_t element) const {
    return {Space::kInput, (element - tensors_.first_input) * tensors_.size};
  }
  [[nodiscard]] Address output(size_t element) const {
    return {Space::kOutput, (element - tensors_.kept.first) * tensors_.size};
  }
  [[nodiscard]] Address shared_result(int rail, const Tiling::Run& run) const {
    return {Space::kShared, rail * round_up(tile_ * tensors_.size, kCacheLine) + run.in_tile * tensors_.size};
  }
  /// Where this member's rail keeps its result.
  [[nodiscard]] Address result(const Tiling::Run& run) const {
    return member_.is_staged() ? shared_result(member_.local, run) : output(run.slice.first);
  }
  [[nodiscard]] Address term(int local, int rail, const Tiling::Run& run, size_t size) const {
    const size_t tiles = static_cast<size_t>(local) * rails_ + rail;
    return {Space::kShared,
            results_bytes() + tiles * round_up(tile_ * size, kCacheLine) + run.in_tile * size};
  }

  /// Gives the other rails their terms, to which `scaling` is applied.
  void share_terms(size_t slab, const Reduction& scaling, Steps& steps) const;
  /// Makes the elements of `own`, which lie in `blocks`, part of the rails' results.
  void share_input(size_t slab, Blocks blocks, Slice own, Steps& steps) const;
  /// Copies what the member keeps, of the rails' results in `blocks`.
  void take_results(size_t slab, Blocks blocks, Steps& steps) const;

 private:
  [[nodiscard]] size_t results_bytes() const { return rails_ * round_up(tile_ * tensors_.size, kCacheLine); }

  /// Calls visit(the elements of `wanted` in a run, their place among the results).
  template <class Visit>
  void for_each_result(size_t slab, Blocks blocks, Slice wanted, Visit visit) const;

  Member member_;
  Tiling tiling_;
  int rails_;
  Tensors tensors_;
  size_t tile_;
};

}  // namespace roundel::collectives::schedules
