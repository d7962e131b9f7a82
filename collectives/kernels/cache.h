#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "collectives/scratch.h"

namespace roundel::collectives {

/// Takes the cache lines of a buffer that another core has written, ahead of a loop that reads and then
/// overwrites them. The processor's own prefetcher would only share them, and each store would ask again.
class WritePrefetcher {
 public:
  WritePrefetcher(const std::byte* buffer, size_t bytes) : buffer_(buffer), bytes_(bytes) {
    for (size_t at = 0; at < std::min(bytes, kAhead); at += kCacheLine) take(at);
  }

  /// The loop is about to work on these bytes.
  void reach(size_t at, size_t length) const {
    if (at + kAhead + length > bytes_) return;
    for (size_t line = 0; line < length; line += kCacheLine) take(at + kAhead + line);
  }

 private:
  static constexpr size_t kAhead = 4096;

  void take(size_t at) const {
#if defined(__x86_64__)
    // The builtin gives a prefetch for reading, unless the whole file is compiled for this instruction.
    asm volatile("prefetchw %0" : : "m"(buffer_[at]));
#else
    __builtin_prefetch(buffer_ + at, 1);
#endif
  }

  const std::byte* buffer_;
  size_t bytes_;
};

/// Streaming stores must fill whole cache lines.
[[nodiscard]] inline size_t bytes_to_next_line(const std::byte* address) {
  return -reinterpret_cast<uintptr_t>(address) % kCacheLine;
}

}  // namespace roundel::collectives
