#include "collectives/nccl/plan.h"

#include <algorithm>

namespace roundel::collectives::nccl {
namespace {

using Kind = Call::Kind;

// Beyond this, the two copies of fusing take longer than a call of NCCL does.
constexpr size_t kLargestFusedBytes = size_t{4} << 20;

bool is_even(std::span<const size_t> offsets) {
  return longest_gap(offsets) * (offsets.size() - 1) == offsets.back();
}

/// NCCL has no 16-bit integers.
DataType widened(DataType type) {
  if (type == DataType::kInt16) return DataType::kInt32;
  return type == DataType::kUint16 ? DataType::kUint32 : type;
}

template <class Byte>
Byte* advanced(Byte* memory, size_t bytes) {
  return memory == nullptr ? nullptr : memory + bytes;
}

Call with_buffers(Call call, const std::byte* from, std::byte* to, size_t count) {
  call.from = from;
  call.to = to;
  call.count = count;
  return call;
}

}  // namespace

size_t staging_bytes(uint64_t fusion_threshold) {
  return round_up(std::clamp<uint64_t>(fusion_threshold, 4 << 20, 128 << 20), Pass::kAccessBytes);
}

Plan::Plan(const GroupInfo& group, std::byte* staging, uint64_t fusion_threshold)
    : group_info_(group),
      staging_(staging),
      capacity_(staging_bytes(fusion_threshold)),
      batch_limit_(std::min<uint64_t>(fusion_threshold, capacity_)) {}

Plan::StepTemplate Plan::template_of(const Reduction& reduction, Kind kind) const {
  DataType type = reduction.input;
  Operator op = reduction.op;
  if (type == DataType::kBool) {
    type = DataType::kUint8;
    op = op == Operator::kSum || op == Operator::kMax ? Operator::kMax : Operator::kMin;
  }
  StepTemplate pattern{{{type, widened(type), op, 1, reduction.prescale},
                        {},
                        {widened(type), type, op, reduction.divisor, reduction.postscale}},
                       {.kind = kind, .type = widened(type), .op = op}};
  if (reduction.divisor == 1 || !is_floating(type)) return pattern;

  // Dividing first keeps a sum from overflowing. A reducescatter would have to stage its input for that,
  // which only float16's narrow range is worth. ncclAvg is no way out: it rounds 1/N to the element's type,
  // and keeps NCCL from reducing in the switch (NVLS).
  if (kind == Kind::kAllreduce || type == DataType::kFloat16)
    std::swap(pattern.kernels.pack.divisor, pattern.kernels.unpack.divisor);
  return pattern;
}

void Plan::allreduce(const Reduction& reduction, std::span<const Tensor> tensors, bool partial) {
  if (is_bitwise(reduction.op)) {
    for (const auto& [input, output, count] : tensors) {
      const size_t bytes = count * size_of(reduction.input);
      combine_bits(reduction.op, input, bytes, output, {0, output == nullptr ? 0 : bytes});
    }
    return;
  }
  const StepTemplate pattern = template_of(reduction, Kind::kAllreduce);
  transfer(pattern, tensors, partial || pattern.kernels.pack.from != pattern.kernels.pack.to);
}

void Plan::broadcast(std::span<const Tensor> tensors, int root) {
  transfer({{}, {.kind = Kind::kBroadcast, .peer = root}, group_info_.me == root}, tensors, false);
}

void Plan::transfer(const StepTemplate& pattern, std::span<const Tensor> tensors, bool must_stage) {
  const size_t size = size_of(pattern.call.type);
  std::vector<Tensor> alone;
  std::vector<Tensor> batch;
  size_t bytes = 0;
  const auto end_batch = [&] {
    if (batch.size() == 1 && !must_stage) {
      alone.push_back(batch[0]);
    } else {
      transfer_staged(pattern, batch);
    }
    batch.clear();
    bytes = 0;
  };
  for (const Tensor& tensor : tensors) {
    const size_t length = round_up(tensor.count * size, Pass::kAccessBytes);
    if (length == 0) continue;
    if (length > kLargestFusedBytes && !must_stage) {
      alone.push_back(tensor);
      continue;
    }
    if (bytes + length > batch_limit_ || batch.size() == Pass::kMostSegments) end_batch();
    batch.push_back(tensor);
    bytes += length;
  }
  end_batch();
  for (size_t at = 0; at < alone.size(); at += Pass::kMostSegments) {
    transfer_directly(pattern,
                      std::span(alone).subspan(at, std::min<size_t>(Pass::kMostSegments, alone.size() - at)));
  }
}

// Scaling happens in the output, so no other memory is needed.
void Plan::transfer_directly(const StepTemplate& pattern, std::span<const Tensor> tensors) {
  Step& step = steps_.emplace_back(pattern.kernels);
  for (const auto& [input, output, count] : tensors) {
    if (!step.pack.is_plain()) step.pack.add(input, output, count);
    step.calls.push_back(with_buffers(pattern.call, step.pack.is_plain() ? input : output, output, count));
    if (!step.unpack.is_plain()) step.unpack.add(output, output, count);
  }
}

// Several tensors always fit. One alone may take several steps.
void Plan::transfer_staged(const StepTemplate& pattern, std::span<const Tensor> tensors) {
  const size_t size = size_of(pattern.kernels.pack.from);
  const size_t staged_size = size_of(pattern.call.type);
  size_t used = capacity_;
  for (const Tensor& tensor : tensors) {
    for (size_t at = 0; at < tensor.count;) {
      if (used == capacity_) {
        steps_.emplace_back(pattern.kernels)
            .calls.push_back(with_buffers(pattern.call, staging_, staging_, 0));
        used = 0;
      }
      Step& step = steps_.back();
      const size_t count = std::min(tensor.count - at, (capacity_ - used) / staged_size);
      if (pattern.packs) step.pack.add(advanced(tensor.input, at * size), staging_ + used, count);
      if (tensor.output != nullptr) step.unpack.add(staging_ + used, tensor.output + at * size, count);
      step.calls[0].count = used / staged_size + count;
      used += round_up(count * staged_size, Pass::kAccessBytes);
      at += count;
    }
  }
}

void Plan::reducescatter(const Reduction& reduction, const std::byte* input, std::byte* output,
                         std::span<const size_t> offsets) {
  if (offsets.back() == 0) return;
  if (is_bitwise(reduction.op)) {
    const size_t size = size_of(reduction.input);
    const auto [first, count] = between(offsets, group_info_.me, group_info_.me + 1);
    return combine_bits(reduction.op, input, offsets.back() * size, output, {first * size, count * size});
  }
  const StepTemplate pattern = template_of(reduction, Kind::kReduce);
  if (!pattern.kernels.pack.is_plain()) return scatter_staged(pattern, input, output, offsets);

  Step& step = steps_.emplace_back(pattern.kernels);
  const size_t own_count = between(offsets, group_info_.me, group_info_.me + 1).count;
  if (!step.unpack.is_plain()) step.unpack.add(output, output, own_count);
  if (is_even(offsets)) {
    step.calls.emplace_back(with_buffers(pattern.call, input, output, own_count)).kind = Kind::kReducescatter;
    return;
  }
  for (int member = 0; member < group_info_.size; ++member) {
    const auto [first, count] = between(offsets, member, member + 1);
    if (count == 0) continue;
    const std::byte* block = input + first * size_of(pattern.call.type);
    step.calls
        .emplace_back(with_buffers(pattern.call, block, member == group_info_.me ? output : nullptr, count))
        .peer = member;
  }
}

// NCCL has no bitwise operators, so all members' bytes are gathered, and a kernel combines the `kept` ones.
void Plan::combine_bits(Operator op, const std::byte* input, size_t bytes, std::byte* output, Slice kept) {
  const size_t most = capacity_ / group_info_.size;
  for (size_t at = 0; at < bytes; at += most) {
    const Slice slab = Slice{0, bytes}.piece(at, most);
    std::byte* own = staging_ + group_info_.me * slab.count;
    Step& step = steps_.emplace_back();
    step.pack.op = step.unpack.op = op;
    step.pack.add(advanced(input, at), own, slab.count);
    step.calls.push_back({Kind::kAllgather, own, staging_, slab.count});
    step.unpack.sources = group_info_.size;
    step.unpack.stride = slab.count;
    if (const auto [first, count] = slab.within(kept); count != 0)
      step.unpack.add(staging_ + (first - at), output + (first - kept.first), count);
  }
}

void Plan::scatter_staged(const StepTemplate& pattern, const std::byte* input, std::byte* output,
                          std::span<const size_t> offsets) {
  const size_t size = size_of(pattern.kernels.pack.from);
  const size_t staged_size = size_of(pattern.call.type);
  for (size_t at = 0; at < offsets.back(); at += capacity_ / staged_size) {
    const Slice slab = Slice{0, offsets.back()}.piece(at, capacity_ / staged_size);
    Step& step = steps_.emplace_back(pattern.kernels);
    step.pack.add(input + at * size, staging_, slab.count);
    for (int member = 0; member < group_info_.size; ++member) {
      const auto [first, count] = slab.within(between(offsets, member, member + 1));
      if (count == 0) continue;
      std::byte* block = staging_ + (first - at) * staged_size;
      step.calls.emplace_back(with_buffers(pattern.call, block, block, count)).peer = member;
      if (member == group_info_.me) step.unpack.add(block, output + (first - offsets[member]) * size, count);
    }
  }
}

void Plan::allgather(const std::byte* input, std::byte* output, std::span<const size_t> offsets,
                     bool partial) {
  if (offsets.back() == 0) return;
  if (steps_.empty() || gathers_end_ != steps_.size()) steps_.emplace_back();
  gathers_end_ = steps_.size();
  std::vector<Call>& calls = steps_.back().calls;
  if (!partial && is_even(offsets)) return calls.push_back({Kind::kAllgather, input, output, offsets[1]});

  // A member that has joined has no output, and lets each piece fall into its staging memory. It may pass
  // a piece on from there, so no two of them share a group.
  for (int member = 0; member < group_info_.size; ++member) {
    const Slice rows = between(offsets, member, member + 1);
    const size_t most = partial ? capacity_ : rows.count;
    for (size_t at = 0; at < rows.count; at += most) {
      const auto [first, count] = rows.piece(at, most);
      std::byte* to = output == nullptr ? staging_ : output + first;
      if (partial) steps_.emplace_back();
      steps_.back().calls.push_back(
          {Kind::kBroadcast, member == group_info_.me ? input + at : to, to, count, member});
    }
  }
}

void Plan::alltoall(std::span<const SendRecv> pairs) {
  std::vector<Call>& calls = steps_.emplace_back().calls;
  for (int member = 0; member < group_info_.size; ++member) {
    const auto& [out, in] = pairs[member];
    if (member == group_info_.me && out.data() == in.data()) continue;
    if (!out.empty()) calls.push_back({Kind::kSend, out.data(), nullptr, out.size(), member});
    if (!in.empty()) calls.push_back({Kind::kReceive, nullptr, in.data(), in.size(), member});
  }
}

}  // namespace roundel::collectives::nccl
