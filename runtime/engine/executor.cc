#include "runtime/engine/executor.h"

#include <algorithm>
#include <tuple>

#include "collectives/algorithms.h"

namespace roundel::runtime {

using collectives::Operator;
using collectives::Parcel;

// Fusing costs two copies and saves a transfer's fixed cost, which is under a microsecond in shared memory
// and a round trip per host over TCP. Within a host, a batch should also stay in cache.
void Executor::set_fusion_threshold(uint64_t bytes) {
  const size_t hosts = group_.layout().hosts();
  batch_limit_ = std::min<uint64_t>(bytes, hosts == 1 ? size_t{256} << 10 : hosts << 21);
  item_limit_ = std::min<uint64_t>(bytes, hosts == 1 ? size_t{32} << 10 : hosts << 18);
}

collectives::Reduction Executor::reduction_of(const Terms& terms, DataType element) const {
  Operator op = Operator::kSum;
  if (terms.op == ReduceOp::kMin) op = Operator::kMin;
  if (terms.op == ReduceOp::kMax) op = Operator::kMax;
  if (terms.op == ReduceOp::kProduct) op = Operator::kProduct;
  const uint32_t divisor = terms.op == ReduceOp::kAverage ? group_.layout().size() : 1;
  return {element, element, op, divisor, terms.prescale, terms.postscale};
}

Parcel Executor::as_parcel(const Operation& operation) const {
  const Description& description = operation.description;
  if (description.tensors.size() != 1) return {};
  const TensorType& tensor = description.tensors[0];
  if (tensor.bytes() > group_.parcel_limit()) return {};
  const auto [input, output] = operation.buffers[0];
  const Terms& terms = description.terms;
  if (terms.kind == Kind::kAllreduce) {
    return {Parcel::Kind::kReduce, input, output, tensor.count(), reduction_of(terms, tensor.element)};
  }
  const collectives::Layout& layout = group_.layout();
  return {Parcel::Kind::kSpread, layout.rank(layout.me()) == terms.root ? input : nullptr, output,
          tensor.bytes()};
}

void Executor::run(const Operations& operations) {
  items_.clear();
  for (const Operation* operation : operations) {
    if (operation->failure) continue;
    const std::vector<TensorType>& tensors = operation->description.tensors;
    for (size_t index = 0; index < tensors.size(); ++index) {
      items_.push_back({operation, index, tensors[index].bytes()});
    }
  }
  // The canonical order, which also makes neighbours of the tensors that can be fused.
  const auto place = [this](const Item& item) {
    return std::make_tuple(item.bytes > item_limit_, std::cref(item.terms()), item.element(),
                           item.operation->key, item.index);
  };
  std::sort(items_.begin(), items_.end(), [&](const Item& a, const Item& b) { return place(a) < place(b); });

  for (std::span<const Item> rest = items_; !rest.empty();) {
    const size_t length = batch_length(rest);
    run_batch(rest.first(length));
    rest = rest.subspan(length);
  }
}

size_t Executor::batch_length(std::span<const Item> items) const {
  const Item& first = items.front();
  size_t length = 1;
  size_t bytes = first.bytes;
  for (const Item& item : items.subspan(1)) {
    bytes += item.bytes;
    const bool fits = item.bytes <= item_limit_ && bytes <= batch_limit_;
    if (!fits || item.terms() != first.terms() || item.element() != first.element()) break;
    ++length;
  }
  return length;
}

void Executor::run_batch(std::span<const Item> batch) {
  const Item& first = batch.front();
  if (batch.size() == 1) return transfer(first, first.buffers(), first.bytes);

  size_t bytes = 0;
  for (const Item& item : batch) bytes += item.bytes;
  std::byte* fused = fused_.reserve(bytes);
  const collectives::Layout& layout = group_.layout();
  if (first.terms().kind != Kind::kBroadcast || first.terms().root == layout.rank(layout.me())) {
    for (size_t at = 0; const Item& item : batch) {
      collectives::copy_bytes(fused + at, item.buffers().input, item.bytes);
      at += item.bytes;
    }
  }
  transfer(first, {fused, fused}, bytes);
  for (size_t at = 0; const Item& item : batch) {
    collectives::copy_bytes(item.buffers().output, fused + at, item.bytes);
    at += item.bytes;
  }
}

void Executor::transfer(const Item& like, const Buffers& buffers, size_t bytes) {
  const Terms& terms = like.terms();
  if (terms.kind == Kind::kBroadcast) {
    collectives::broadcast(group_, buffers.input, buffers.output, bytes,
                           group_.layout().member_of(terms.root));
  } else {
    collectives::allreduce(group_, reduction_of(terms, like.element()), buffers.input, buffers.output,
                           bytes / collectives::size_of(like.element()));
  }
}

}  // namespace roundel::runtime
