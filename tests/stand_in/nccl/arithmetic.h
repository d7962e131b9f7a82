#pragma once

#include <nccl.h>

#include <cstddef>
#include <span>

namespace roundel::stand_in {

/// 0 for a type that NCCL lacks, or that the stand-in does.
[[nodiscard]] size_t size_of(ncclDataType_t type);

/// As NCCL does it: it rounds to the element's type at each hop, min and max drop a NaN, an integer average
/// wraps before it divides, and a floating one first multiplies by 1/N in the element's type. The hops begin
/// at source `first`.
void reduce(ncclDataType_t type, ncclRedOp_t op, std::span<const std::byte* const> sources, size_t first,
            size_t count, std::byte* output);

}  // namespace roundel::stand_in
