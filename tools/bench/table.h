// The table that rank 0 prints. Every line that is not a row begins with '#'.
#pragma once

#include <cstddef>
#include <cstdint>

#include "settings.h"

namespace roundel::bench {

struct Measurement {
  double seconds = 0;  ///< For one call, on the slowest rank.
  uint64_t wrong = 0;  ///< Elements, on all ranks together.
};

void print_heading(const Settings& settings, const Operation& operation, int ranks, int hosts);
void print_row(const Subject& subject, size_t count, int ranks, const Measurement& measurement);

}  // namespace roundel::bench
