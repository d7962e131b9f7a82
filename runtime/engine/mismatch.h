#pragma once

#include <span>
#include <string>
#include <vector>

#include "runtime/engine/description.h"
#include "runtime/engine/group_traits.h"

namespace roundel::runtime {

/// One way in which an operation was submitted, and by whom.
struct Side {
  const Description* description;
  std::vector<int> ranks;
};

[[nodiscard]] inline bool destroys(const Side& side) {
  return side.description->terms.kind == Kind::kDestroy;
}

/// Says how two or more sides differ, and shows each.
[[nodiscard]] std::string explain_mismatch(std::span<const Side> sides, const GroupTraits& group);

[[nodiscard]] std::string explain_refusal_while_joined(const Description& description,
                                                       std::span<const int> joined);

}  // namespace roundel::runtime
