#pragma once

#include <cstddef>

#include "common/fd.h"

namespace roundel::collectives::shm {

/// Owns a shared mapping, which forked children do not inherit.
class Mapping {
 public:
  /// Maps the start of `file`, or fresh zeroes if there is no file.
  Mapping(const Fd& file, size_t bytes);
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
