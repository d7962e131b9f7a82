#pragma once

#include <cstdint>
#include <string>

#include "common/concat.h"

// A stand-in for the CUDA runtime and for NCCL, which runs GPU code on a machine without one. It is stricter
// than they are: whatever could go wrong on real hardware ends the process here, every time.
namespace roundel::stand_in {

inline constexpr int kBreachStatus = 86;

[[noreturn]] void end_with_breach(const std::string& what);

template <class... Pieces>
void require(bool holds, const Pieces&... breach) {
  if (!holds) end_with_breach(concat(breach...));
}

/// An environment variable, or the fallback.
[[nodiscard]] std::string setting(const char* name, const std::string& fallback = "");

/// Below `bound`, from a sequence that depends on STAND_IN_SEED and the rank.
[[nodiscard]] uint64_t draw(uint64_t bound);

}  // namespace roundel::stand_in
