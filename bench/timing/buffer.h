#pragma once

#include <sys/mman.h>

#include <cerrno>
#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <system_error>

#include "backend.h"

namespace timing {

class Buffer {
 public:
  /// Floats on fresh private pages. They bypass malloc, so that tuning it for one library changes only that
  /// library's own scratch memory, and all are timed on the same kind of buffer.
  explicit Buffer(size_t count) : count_(count) {
    const size_t bytes = count * sizeof(float);
    void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED) {
      throw std::system_error(errno, std::generic_category(),
                              "no room for " + std::to_string(count) + " floats");
    }
    memory_.reset(static_cast<float*>(pages), [bytes](float* memory) { munmap(memory, bytes); });
  }

  /// Floats from the library's own allocator.
  Buffer(size_t count, Backend& backend) : count_(count), memory_(backend.allocate(count)) {}

  [[nodiscard]] std::span<float> values() const { return {memory_.get(), count_}; }

 private:
  size_t count_;
  std::shared_ptr<float> memory_;
};

}  // namespace timing
