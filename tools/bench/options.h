#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <string>
#include <string_view>

// The command line of roundel-bench, as far as `roundel bench` needs to know it.

namespace roundel::bench {

struct Option {
  std::string_view name;
  std::string_view value;  ///< What the help calls it. Empty for a switch.
  std::string_view help;
};

inline constexpr auto kOptions = std::to_array<Option>({
    {"--operation", "LIST", "allreduce (default), allgather, broadcast, alltoall, reducescatter, barrier"},
    {"--type", "LIST", "float32 (default), float16, bfloat16, float64, bool, int8 to int64, uint8 to uint64"},
    {"--reduction", "LIST", "sum (default), average, min, max, product, adasum"},
    {"--min-bytes", "SIZE", "The first size, as in 8, 64K, 16MiB or 1G (default: 8)"},
    {"--max-bytes", "SIZE", "No size is larger (default: 64M, or the first size if that is larger)"},
    {"--factor", "N", "From each size to the next (default: 2)"},
    {"--iterations", "N", "Timed calls at each size (default: as many as take 50 ms, and at least 3)"},
    {"--root", "RANK", "Of a broadcast (default: 0)"},
    {"--in-place", "", "The output replaces the input; for allreduce and broadcast"},
    {"--shared-buffers", "", "Take the buffers from roundel_alloc"},
});

inline constexpr std::string_view kPurpose =
    "Times collective operations over a range of sizes, and checks their results.\n";

/// The end of the help.
inline constexpr std::string_view kRemarks = R"(
A LIST is names with commas between, or "all". Combinations that do not exist, such as adasum of
integers, are left out. A size is that of a rank's larger buffer. K, M and G are powers of 1024.

The status is 0 if every element was right, 1 if one was wrong or an operation failed, and 2 for
bad options.
)";

/// Throws std::invalid_argument, with a message for the user, unless a job of that many ranks can run them.
void check_arguments(std::span<const std::string> arguments, size_t ranks);

}  // namespace roundel::bench
