#pragma once

#include <cstddef>
#include <cstdint>

// The interface of the module that serves metrics. It is a module so that a launch which wants none neither
// loads prometheus-cpp's libraries nor needs them installed. It has its own C++ library, so only plain data
// crosses.

namespace roundel::launcher {

struct Figures {
  uint64_t workers = 0;
  uint64_t hosts = 0;
  uint64_t generation = 0;
  uint64_t commits = 0;
  uint64_t bytes = 0;
};

struct ExposerCalls {
  /// Gives null if it cannot listen at "ADDRESS:PORT".
  void* (*open)(const char* address);
  void (*update)(void* exposer, const Figures* figures);
  void (*note_recovery)(void* exposer, double seconds);
  void (*close)(void* exposer);
};

inline constexpr const char* kExposerSymbol = "roundel_exposer_calls";

}  // namespace roundel::launcher
