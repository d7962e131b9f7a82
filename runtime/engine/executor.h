#pragma once

#include <span>

#include "collectives/group.h"
#include "runtime/engine/operation.h"

namespace roundel::runtime {

/// Moves the bytes of operations that all members have agreed on. Small tensors with equal terms are fused:
/// they travel together in one buffer.
class Executor {
 public:
  explicit Executor(collectives::Group& group) : group_(group) {}

  /// The most bytes that may travel as one. It must be the same on all members.
  void set_fusion_threshold(uint64_t bytes);

  /// The operation in a form that rides along with a header; of kind kNone if it has no such form.
  [[nodiscard]] collectives::Parcel as_parcel(const Operation& operation) const;

  /// Runs those that have not failed. Every member passes the same operations, in any order.
  void run(const Operations& operations);

 private:
  /// One tensor of an operation.
  struct Item {
    const Operation* operation;
    size_t index;
    size_t bytes;

    [[nodiscard]] const Terms& terms() const { return operation->description.terms; }
    [[nodiscard]] DataType element() const { return operation->description.tensors[index].element; }
    [[nodiscard]] const Buffers& buffers() const { return operation->buffers[index]; }
  };

  [[nodiscard]] collectives::Reduction reduction_of(const Terms& terms, DataType element) const;
  [[nodiscard]] size_t batch_length(std::span<const Item> items) const;
  void run_batch(std::span<const Item> batch);
  void transfer(const Item& like, const Buffers& buffers, size_t bytes);

  collectives::Group& group_;
  size_t batch_limit_ = 0;
  size_t item_limit_ = 0;  ///< Larger tensors travel alone.
  std::vector<Item> items_;
  collectives::Scratch fused_;
};

}  // namespace roundel::runtime
