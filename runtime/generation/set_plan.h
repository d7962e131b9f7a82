#pragma once

#include <map>
#include <optional>
#include <vector>

#include "runtime/engine/engine.h"

namespace roundel::runtime {

/// What a worker knows of the job's process sets before a generation has formed.
///
/// A set that the program has added lasts as long as all its members. One from init names seats, which are
/// the ranks of the first generation. A worker keeps its seat, and a newcomer takes a vacant one, so such a
/// set exists whenever its seats are filled.
struct SetPlan {
  using Ranks = std::vector<int>;

  /// What a generation leaves to the next.
  struct Inherited {
    struct Set {
      size_t size = 0;  ///< 0 if it is gone for good.
      Ranks seats{};
    };
    std::vector<Set> sets{{}};  ///< By id.
    std::vector<int> memberships;
    int seat_count = 0;
    int seat = -1;  ///< Negative for none.
  };

  /// Ids count from 1 through the first two.
  std::vector<Ranks> at_init;
  std::vector<Ranks> added;  ///< By a newcomer before its admission. One that it has removed is empty.
  int wanted_seat = -1;
  bool is_newcomer = false;
  std::optional<Inherited> inherited;
};

struct AgreedSets {
  SetPlan::Inherited inherited;         ///< Without the memberships.
  std::map<int, SetPlan::Ranks> ranks;  ///< By id, of the sets whose members are all there.
};

/// Collective. Gives nothing in the job's first generation, whose sets are simply those from init.
[[nodiscard]] std::optional<AgreedSets> agree_on_sets(Engine& world, const SetPlan& plan);

}  // namespace roundel::runtime
