#pragma once

#include <cstddef>
#include <cstring>
#include <memory>
#include <new>

namespace roundel::collectives {

inline constexpr size_t kCacheLine = 64;

[[nodiscard]] constexpr size_t divide_up(size_t value, size_t unit) { return (value + unit - 1) / unit; }
[[nodiscard]] constexpr size_t round_up(size_t value, size_t unit) { return divide_up(value, unit) * unit; }

/// memcpy that also takes no bytes at a null address, and a copy onto itself.
inline void copy_bytes(std::byte* to, const std::byte* from, size_t bytes) {
  if (bytes != 0 && to != from) std::memcpy(to, from, bytes);
}

/// Private memory that is kept between operations and only grows.
class Scratch {
 public:
  /// At least `bytes`, aligned to a cache line. Growing loses the contents.
  [[nodiscard]] std::byte* reserve(size_t bytes) {
    if (bytes > capacity_) {
      memory_.reset();
      capacity_ = 0;
      memory_.reset(static_cast<std::byte*>(::operator new (bytes, std::align_val_t{kCacheLine})));
      capacity_ = bytes;
    }
    return memory_.get();
  }

  [[nodiscard]] std::byte* data() const { return memory_.get(); }

 private:
  struct Release {
    void operator()(std::byte* memory) const { ::operator delete (memory, std::align_val_t{kCacheLine}); }
  };

  std::unique_ptr<std::byte, Release> memory_;
  size_t capacity_ = 0;
};

}  // namespace roundel::collectives
