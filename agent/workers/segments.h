#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "common/fd.h"

namespace roundel::agent {

/// Shared memory for the workers of one generation. A segment is a memfd, so it has no name to leave behind
/// and does not count against /dev/shm. Its size is sealed: no worker can shrink it under another.
class Segments {
 public:
  /// A descriptor of the segment with this label. After `users` calls the label is free again.
  /// Throws Failure if the request is invalid, differs from an earlier one, or cannot be met.
  [[nodiscard]] Fd take(const std::string& label, uint64_t bytes, uint32_t users);

 private:
  struct Segment {
    Fd memory;
    uint64_t bytes = 0;
    uint32_t users = 0;
    uint32_t taken = 0;
  };

  std::map<std::string, Segment> segments_;
};

}  // namespace roundel::agent
