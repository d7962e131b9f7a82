#pragma once

#include "runtime/engine/execution/batch.h"

namespace roundel::runtime {

/// Moves the bytes of operations that all members have agreed on. Small tensors with equal terms are fused:
/// they travel together in one buffer.
class Executor {
 public:
  explicit Executor(collectives::Group& group) : place_{group} {}

  /// `threshold` is the most bytes that may travel as one. Both must be the same on all members.
  void set_fusion(uint64_t threshold, bool fuse_groups_with_others);

  /// The operation in a form that rides along with a header; of kind kNone if it has no such form.
  [[nodiscard]] collectives::Parcel as_parcel(const Operation& operation) const;

  /// Every member passes the same operations, in any order.
  void run(const Operations& operations, Trace* trace = nullptr);

 private:
  void run_alike(Items items);
  void finish_join(const Operation& join);

  Workplace place_;
  bool fuse_groups_with_others_ = true;
  std::vector<Item> items_;
};

}  // namespace roundel::runtime
