#pragma once

#include <roundel/roundel.h>

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "element_type.h"

namespace roundel::bench {

enum class Kind { kAllreduce, kAllgather, kBroadcast, kAlltoall, kReducescatter, kBarrier };

struct Operation {
  std::string_view name;
  Kind kind;
};

struct Reduction {
  std::string_view name;
  roundel_reduce_op op;
};

/// What is timed at each size.
struct Subject {
  Operation operation;
  ElementType type;
  std::optional<Reduction> reduction;  ///< For the operations that reduce.
};

struct Settings {
  std::vector<Subject> subjects;  ///< Not empty. Those of one operation are neighbours.
  std::vector<size_t> sizes;      ///< In bytes, ascending.
  size_t iterations = 0;          ///< 0 chooses by the time that one takes.
  size_t root = 0;
  bool in_place = false;
  bool shared_buffers = false;
};

[[nodiscard]] std::string help();

/// Throws std::invalid_argument, with a message for the user.
[[nodiscard]] Settings parse_settings(std::span<const std::string> arguments);

/// Throws the same if the settings need more ranks.
void check_ranks(const Settings& settings, size_t ranks);

}  // namespace roundel::bench
