#pragma once

#include <optional>
#include <span>
#include <vector>

#include "collectives/group.h"
#include "collectives/slices.h"

// The collective operations of a group. Each picks its method from the layout and the size alone, so all
// members pick the same. Extra memory does not grow with the tensor.
namespace roundel::collectives {

inline constexpr int kEveryMember = -1;

/// What allreduce() would give to Group::exchange(), or reducescatter() on a member whose part is `kept`. It
/// is of kind kNone if they would do otherwise.
[[nodiscard]] InlinePayload inline_reduction(Group& group, const Reduction& reduction, const std::byte* input,
                                             std::byte* output, size_t count, std::optional<Slice> kept = {});

/// Every member gets the same bits. `output` is `input`, or apart from it.
void allreduce(Group& group, const Reduction& reduction, const std::byte* input, std::byte* output,
               size_t count);

/// Whether allreduce_parts() serves tensors of so many bytes in all. If not, copy them together first.
[[nodiscard]] bool reduces_in_parts(const Group& group, size_t bytes);
void allreduce_parts(Group& group, const Reduction& reduction, std::span<const Part> parts);

/// Each member's `output` gets elements offsets[member] to offsets[member + 1] of the result. It is those
/// elements of `input`, or apart from it.
void reducescatter(Group& group, const Reduction& reduction, const std::byte* input, std::byte* output,
                   std::span<const size_t> offsets);

/// Uses the floating-point type and the scale factors of `reduction`. A null input counts as zeroes, and a
/// null output is not written.
void adasum(Group& group, const Reduction& reduction, const std::byte* input, std::byte* output, size_t count,
            Scratch& scratch);

/// Sends to and receives from each member, by its entry in `pairs`. Each side's lie in one array. `longest`
/// bounds every buffer, and is the same on all members. With a `root`, as in a gather or a scatter, all bytes
/// go to or from that member.
void alltoall(Group& group, std::span<const SendRecv> pairs, size_t longest, int root = kEveryMember);

/// Only the root, a member, needs an input.
void broadcast(Group& group, const std::byte* input, std::byte* output, size_t bytes, int root);

/// Each member's input becomes bytes offsets[member] to offsets[member + 1] of every output.
void allgather(Group& group, const std::byte* input, std::byte* output, std::span<const size_t> offsets);

/// Every member's `values`, of which all have equally many, in member order.
[[nodiscard]] std::vector<uint64_t> gather_numbers(Group& group, std::span<const uint64_t> values);

}  // namespace roundel::collectives
