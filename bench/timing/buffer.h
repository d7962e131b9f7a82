#pragma once

#include <sys/mman.h>

#include <cerrno>
#include <cstddef>
#include <span>
#include <string>
#include <system_error>

namespace timing {

/// Floats on fresh private pages. They bypass malloc, so that tuning it for one library changes only that
/// library's own scratch memory, and all are timed on the same kind of buffer.
class Buffer {
 public:
  explicit Buffer(size_t count) {
    void* pages =
        mmap(nullptr, count * sizeof(float), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED) {
      throw std::system_error(errno, std::generic_category(),
                              "no room for " + std::to_string(count) + " floats");
    }
    values_ = {static_cast<float*>(pages), count};
  }
  ~Buffer() { munmap(values_.data(), values_.size_bytes()); }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;

  [[nodiscard]] std::span<float> values() const { return values_; }

 private:
  std::span<float> values_;
};

}  // namespace timing
