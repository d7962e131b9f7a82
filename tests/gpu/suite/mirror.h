#pragma once

#include <atomic>

// The linker routes the conformance suite's calls through mirror.cc. There each tensor is copied to the GPU,
// on a stream that nobody waits for, and each output is copied back once the operation has finished.
namespace roundel::tests {

/// While one lives, calls reach the library as they are.
struct Unmirrored {
  Unmirrored() { active = true; }
  Unmirrored(const Unmirrored&) = delete;
  Unmirrored& operator=(const Unmirrored&) = delete;
  ~Unmirrored() { active = false; }

  static inline std::atomic<bool> active = false;
};

}  // namespace roundel::tests
