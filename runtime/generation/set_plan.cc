#include "runtime/generation/set_plan.h"

#include <algorithm>
#include <array>

#include "runtime/engine/own_operations.h"

namespace roundel::runtime {
namespace {

using Inherited = SetPlan::Inherited;

/// For a generation of newcomers alone.
Inherited inherit_from_program(const SetPlan& plan, int size) {
  Inherited inherited{.seat_count = size};
  for (const auto* sets : {&plan.at_init, &plan.added}) {
    for (const SetPlan::Ranks& ranks : *sets) {
      inherited.sets.push_back({ranks.size(), ranks});
      for (const int seat : ranks) inherited.seat_count = std::max(inherited.seat_count, seat + 1);
    }
  }
  return inherited;
}

/// Gives every rank the sets and the seat count of rank 0.
Inherited spread_sets(Engine& world, const Inherited& own) {
  std::vector<uint64_t> numbers;
  if (world.layout().me() == 0) {
    numbers.push_back(own.seat_count);
    for (const auto& [size, seats] : own.sets) {
      numbers.insert(numbers.end(), {size, seats.size()});
      numbers.insert(numbers.end(), seats.begin(), seats.end());
    }
  }
  numbers = gather_all(world, "sets", numbers);
  Inherited common{.sets = {}, .seat_count = static_cast<int>(numbers[0])};
  for (auto at = numbers.begin() + 1; at != numbers.end();) {
    const auto end = at + 2 + static_cast<ptrdiff_t>(at[1]);
    common.sets.push_back({at[0], {at + 2, end}});
    at = end;
  }
  return common;
}

/// Gives the rank in each seat, or -1.
std::vector<int> fill_seats(Engine& world, const SetPlan& plan, int count) {
  const std::array<uint64_t, 2> own{
      plan.inherited.has_value(),
      static_cast<uint64_t>(plan.inherited ? plan.inherited->seat : plan.wanted_seat)};
  const std::vector<uint64_t> all = gather_all(world, "seats", own);
  std::vector<int> seated(count, -1);
  std::vector<int> standing;
  for (const uint64_t is_veteran : {1, 0}) {
    for (size_t rank = 0; rank < all.size() / 2; ++rank) {
      if (all[2 * rank] != is_veteran) continue;
      if (const uint64_t seat = all[2 * rank + 1]; seat < seated.size() && seated[seat] < 0) {
        seated[seat] = static_cast<int>(rank);
      } else if (is_veteran == 0) {
        standing.push_back(static_cast<int>(rank));
      }
    }
  }
  for (auto next = standing.begin(); int& rank : seated) {
    if (rank < 0 && next != standing.end()) rank = *next++;
  }
  return seated;
}

}  // namespace

std::optional<AgreedSets> agree_on_sets(Engine& world, const SetPlan& plan) {
  const int rank = world.layout().me();
  const Inherited own = plan.inherited ? *plan.inherited : inherit_from_program(plan, world.layout().size());
  std::array<uint64_t, 2> vote{plan.inherited || plan.is_newcomer, rank == 0 ? own.sets.size() : 0};
  reduce_numbers(world, "sets", ReduceOp::kMax, vote);
  const auto [is_later_generation, ids] = vote;
  if (is_later_generation == 0) return std::nullopt;
  if (ids == 1) return AgreedSets{};

  AgreedSets agreed{spread_sets(world, own)};
  const std::vector<int> seated = fill_seats(world, plan, agreed.inherited.seat_count);
  if (const auto seat = std::ranges::find(seated, rank); seat != seated.end())
    agreed.inherited.seat = static_cast<int>(seat - seated.begin());

  std::vector<uint64_t> mine;
  for (const int id : own.memberships)
    mine.insert(mine.end(), {static_cast<uint64_t>(id), static_cast<uint64_t>(rank)});
  std::map<uint64_t, SetPlan::Ranks> members;
  const std::vector<uint64_t> all = gather_all(world, "members", mine);
  for (size_t i = 0; i < all.size(); i += 2) members[all[i]].push_back(static_cast<int>(all[i + 1]));

  for (int id = 1; id < std::ssize(agreed.inherited.sets); ++id) {
    const auto& [size, seats] = agreed.inherited.sets[id];
    SetPlan::Ranks ranks = seats.empty() ? members[id] : SetPlan::Ranks();
    for (const int seat : seats) {
      if (seat >= 0 && seated[seat] >= 0) ranks.push_back(seated[seat]);
    }
    std::ranges::sort(ranks);
    if (size != 0 && ranks.size() == size) agreed.ranks[id] = std::move(ranks);
  }
  return agreed;
}

}  // namespace roundel::runtime
