#include "runtime/engine/execution/inliner.h"

#include <cstring>
#include <numeric>

#include "runtime/engine/execution/exchanges.h"
#include "runtime/engine/execution/reductions.h"

namespace roundel::runtime {
namespace {

using collectives::InlinePayload;

uint64_t number_in(std::span<const std::byte> message, size_t index) {
  uint64_t number = 0;
  std::memcpy(&number, message.data() + index * sizeof number, sizeof number);
  return number;
}

}  // namespace

InlinePayload Inliner::payload(const Operation& operation) {
  const Terms& terms = operation.description.terms;
  // Whether an operation rides along depends on timing too.
  if (operation.buffers.size() != 1 || terms.alone != 0) return {};
  const TensorType& tensor = operation.description.tensors[0];
  if (tensor.on_gpu || (leaves_rows_open(terms.kind) && tensor.shape.empty())) return {};
  if (reduces(terms.kind)) return reduction(operation);

  const Buffers& buffers = operation.buffers[0];
  const collectives::Layout& layout = space_.layout();
  if (terms.kind == Kind::kBroadcast && tensor.bytes() <= space_.group.inline_limit()) {
    return {InlinePayload::Kind::kSpread, layout.rank(layout.me()) == terms.root ? buffers.input : nullptr,
            buffers.output, tensor.bytes()};
  }
  if (terms.kind == Kind::kAlltoallInto) {
    const std::array<uint64_t, 2> summary = summarize_splits(space_, operation);
    numbers_.assign(summary.begin(), summary.end());
    return gathering();
  }
  if (space_.is_permuted()) return {};
  if (terms.kind == Kind::kAllgatherInto && tensor.bytes() <= space_.group.gather_limit() &&
      tensor.bytes() != 0)
    return {InlinePayload::Kind::kGather, buffers.input, nullptr, tensor.bytes()};
  if (terms.kind != Kind::kAllgather && terms.kind != Kind::kAlltoall) return {};

  const size_t row_bytes = tensor.row_bytes();
  const std::span<const std::byte> input(buffers.input, buffers.rows * row_bytes);
  if (terms.kind == Kind::kAllgather) {
    numbers_.assign(1, buffers.rows);
    return gathering(input);
  }
  // A member's rows for itself stay behind.
  numbers_.assign(operation.splits.begin(), operation.splits.end());
  const size_t before = std::reduce(numbers_.begin(), numbers_.begin() + layout.me()) * row_bytes;
  return gathering(input.first(before), input.subspan(before + numbers_[layout.me()] * row_bytes));
}

InlinePayload Inliner::reduction(const Operation& operation) const {
  const Terms& terms = operation.description.terms;
  if (terms.op == ReduceOp::kAdasum || (terms.kind == Kind::kReducescatter && space_.is_permuted()))
    return {};
  const TensorType& tensor = operation.description.tensors[0];
  const collectives::Layout& layout = space_.layout();
  const collectives::Reduction reduction = reduction_of(terms, tensor.element, layout.size());
  const size_t size = size_of(reduction.input);
  const size_t count = tensor.bytes() / size;
  std::optional<collectives::Slice> kept;
  if (terms.kind == Kind::kReduce) kept = {0, layout.rank(layout.me()) == terms.root ? count : 0};
  if (terms.kind == Kind::kReducescatter) {
    const collectives::Slice rows = scattered_rows(tensor.shape[0], layout.size(), layout.me());
    kept = {rows.first * tensor.row_bytes() / size, rows.count * tensor.row_bytes() / size};
  }
  const Buffers& buffers = operation.buffers[0];
  return collectives::inline_reduction(space_.group, reduction, buffers.input, buffers.output, count, kept);
}

InlinePayload Inliner::gathering(std::span<const std::byte> first, std::span<const std::byte> second) {
  const std::span<const std::byte> numbers = std::as_bytes(std::span(numbers_));
  const size_t limit = space_.group.gather_limit();
  if (numbers.size() > limit) return {};
  if (numbers.size() + first.size() + second.size() > limit) first = second = {};
  std::byte* message = message_.reserve(limit);
  size_t bytes = 0;
  for (const std::span<const std::byte> piece : {numbers, first, second}) {
    collectives::copy_bytes(message + bytes, piece.data(), piece.size());
    bytes += piece.size();
  }
  return {InlinePayload::Kind::kGather, message, nullptr, bytes};
}

bool Inliner::finish_gathered(Operation& operation) {
  pieces_.clear();
  if (operation.kind() == Kind::kAllgather) return finish_allgather(operation);
  if (operation.kind() == Kind::kAlltoall) return finish_alltoall(operation);
  if (operation.kind() != Kind::kAllgatherInto) return false;
  for (std::byte* to = operation.buffers[0].output;
       const std::span<const std::byte> each : space_.group.gathered()) {
    collectives::copy_bytes(to, each.data(), each.size());
    to += each.size();
  }
  return true;
}

bool Inliner::finish_allgather(Operation& operation) {
  const size_t row_bytes = operation.description.tensors[0].row_bytes();
  size_t all_rows = 0;
  for (const std::span<const std::byte> message : space_.group.gathered()) {
    const size_t rows = number_in(message, 0);
    if (pieces_.emplace_back(message.subspan(sizeof(uint64_t))).size() != rows * row_bytes) return false;
    all_rows += rows;
  }
  deliver(operation, all_rows);
  return true;
}

bool Inliner::finish_alltoall(Operation& operation) {
  const size_t row_bytes = operation.description.tensors[0].row_bytes();
  const auto messages = space_.group.gathered();
  const size_t me = space_.layout().me();
  for (size_t sender = 0; sender < messages.size(); ++sender) {
    const std::span<const std::byte> message = messages[sender];
    const std::span<const std::byte> rows = message.subspan(messages.size() * sizeof(uint64_t));
    size_t before = 0;
    size_t sent = 0;
    for (size_t receiver = 0; receiver < messages.size(); ++receiver) {
      if (receiver == me) before = sent;
      if (receiver != sender) sent += number_in(message, receiver) * row_bytes;
    }
    if (rows.size() != sent) return false;
    const std::byte* from = sender == me ? operation.buffers[0].input : rows.data();
    pieces_.emplace_back(from + before, number_in(message, me) * row_bytes);
  }
  size_t all_rows = 0;
  for (size_t sender = 0; sender < messages.size(); ++sender) {
    const size_t rows = number_in(messages[sender], me);
    if (operation.received_splits != nullptr) operation.received_splits[sender] = static_cast<int64_t>(rows);
    all_rows += rows;
  }
  deliver(operation, all_rows);
  return true;
}

void Inliner::deliver(Operation& operation, size_t rows) {
  output_ = operation.description.tensors[0];
  output_.shape[0] = static_cast<int64_t>(rows);
  std::byte* to = operation.buffers[0].output = operation.allocate(operation, 0, output_);
  for (const std::span<const std::byte> piece : pieces_) {
    collectives::copy_bytes(to, piece.data(), piece.size());
    to += piece.size();
  }
}

}  // namespace roundel::runtime
