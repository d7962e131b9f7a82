#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "bench/simulator/steps.h"
#include "collectives/schedules/alltoall.h"

namespace roundel::simulator {

/// What one member gives to a collective, and must get. Bytes are named by an origin: in a reduction their
/// place in the tensor, and otherwise their place among the inputs of all members.
struct Buffers {
  struct Piece {
    Slice bytes;  ///< Of the output.
    size_t origin;
  };

  size_t input_bytes = 0;
  size_t input_origin = 0;
  size_t output_bytes = 0;
  std::vector<Piece> result;         ///< In order. The rest of the output must not be written.
  std::optional<size_t> in_place{};  ///< Where the input lies in the output.
};

/// What a collective has to do, whatever its schedule.
struct Contract {
  std::function<Buffers(int member)> buffers;
  std::optional<Reduction> reduction{};
  bool in_order = false;  ///< The result must be ((0 + 1) + 2) + ...
};

/// The bytes that one member sends to another in an alltoall.
using Lengths = std::function<size_t(int from, int to)>;

/// The member's buffers in an alltoall, packed in member order.
[[nodiscard]] std::vector<Pair> pairs_of(const Layout& layout, const Lengths& lengths, int member);

/// The arguments are as in algorithms.h. With `in_place`, buffers overlap wherever that allows it.
[[nodiscard]] Contract allreduce_contract(const Reduction& reduction, size_t count, bool in_order,
                                          bool in_place);
[[nodiscard]] Contract reducescatter_contract(const Reduction& reduction, std::vector<size_t> offsets,
                                              bool in_order, bool in_place);
[[nodiscard]] Contract allgather_contract(std::vector<size_t> offsets, bool in_place);
[[nodiscard]] Contract broadcast_contract(size_t bytes, int root, bool in_place);
/// Without what members of one host send each other.
[[nodiscard]] Contract alltoall_contract(const Layout& layout, const Lengths& lengths);

}  // namespace roundel::simulator
