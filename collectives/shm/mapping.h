#pragma once

#include <cstddef>
#include <cstdint>

namespace roundel::collectives::shm {

/// Owns a shared mapping, which forked children do not inherit.
class Mapping {
 public:
  /// Maps part of a file.
  Mapping(int file, size_t bytes, uint64_t offset = 0);
  /// Maps fresh zeroes.
  explicit Mapping(size_t bytes) : Mapping(-1, bytes) {}
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping();

  [[nodiscard]] std::byte* data() const { return data_; }
  [[nodiscard]] size_t size() const { return bytes_; }

 private:
  std::byte* data_ = nullptr;
  size_t bytes_;
};

}  // namespace roundel::collectives::shm
