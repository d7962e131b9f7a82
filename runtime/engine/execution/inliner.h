#pragma once

#include <vector>

#include "runtime/engine/execution/batch.h"

namespace roundel::runtime {

/// Sends a round's lone operation along with its digest, if it is small. An allgather or an alltoall sends
/// its sizes that way in any case, and its rows behind them if they fit.
class Inliner {
 public:
  explicit Inliner(Workspace& space) : space_(space) {}

  /// Of kind kNone if nothing can go along.
  [[nodiscard]] collectives::InlinePayload payload(const Operation& operation);
  /// After an exchange of kGather. Returns false, having done nothing, if some member's rows did not fit.
  [[nodiscard]] bool finish_gathered(Operation& operation);

 private:
  [[nodiscard]] collectives::InlinePayload reduction(const Operation& operation) const;
  /// Of `numbers_`, followed by the pieces if they fit.
  [[nodiscard]] collectives::InlinePayload gathering(std::span<const std::byte> first = {},
                                                     std::span<const std::byte> second = {});
  [[nodiscard]] bool finish_allgather(Operation& operation);
  [[nodiscard]] bool finish_alltoall(Operation& operation);
  /// Allocates the output, and fills it from `pieces_`.
  void deliver(Operation& operation, size_t rows);

  Workspace& space_;
  std::vector<uint64_t> numbers_;
  collectives::Scratch message_;
  std::vector<std::span<const std::byte>> pieces_;
  TensorType output_;
};

}  // namespace roundel::runtime
