#pragma once

#include <string>
#include <vector>

#include "bench/simulator/contract.h"
#include "collectives/schedules/planner.h"

namespace roundel::simulator {

enum class Operation : uint8_t { kAllreduce, kReducescatter, kAllgather, kBroadcast, kAlltoall };

/// A collective that all members call. Parts are as equal as they can be, and the root is member 0.
struct Call {
  Operation operation;
  /// Of the whole tensor, which in an alltoall is one member's input.
  size_t bytes;
  DataType type = DataType::kFloat32;
  bool in_order = false;  ///< As in a reproducible group.
};

/// One exchange, or one run of the Interpreter.
struct Stage {
  enum class Kind : uint8_t {
    kCheck,      ///< An exchange with no payload.
    kInline,     ///< An exchange with one.
    kSymmetric,  ///< If the hosts are of one size, they all do alike.
    kRooted,
  };

  Stage(Kind its_kind, std::string name, Schedules each, std::function<Contract()> wanted = {})
      : kind(its_kind), plan(std::move(name)), schedules(std::move(each)), contract(std::move(wanted)) {}

  Kind kind;
  std::string plan;
  Schedules schedules;
  std::function<Contract()> contract;  ///< Null if there is none to check.
};

/// What the library does between hosts for the call, by the rules of collectives/algorithms/. The stages
/// refer to the layout and the planner.
[[nodiscard]] std::vector<Stage> stages_of(const Layout& layout, Planner& planner, const Call& call);

[[nodiscard]] Layout layout_of(std::span<const int> host_sizes);

}  // namespace roundel::simulator
