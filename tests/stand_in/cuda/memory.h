#pragma once

#include <memory>
#include <string>
#include <vector>

#include "tests/stand_in/cuda/ordering.h"

namespace roundel::stand_in {

/// STAND_IN_MEMORY, which may change at any time.
[[nodiscard]] size_t total_memory();

/// An allocation of device memory. Its addresses fault on the host; the bytes lie elsewhere.
class Allocation {
 public:
  Allocation(int device, size_t bytes);
  Allocation(const Allocation&) = delete;
  Allocation& operator=(const Allocation&) = delete;
  ~Allocation();

  [[nodiscard]] int device() const { return device_; }
  [[nodiscard]] std::byte* address() const { return address_; }
  [[nodiscard]] size_t bytes() const { return bytes_; }

  /// The host's way to some bytes. Their use must not race with another: `past` is what is over before
  /// `moment`, and `settled` is what is over before anything still to come.
  [[nodiscard]] std::byte* use(const void* first, size_t bytes, bool writes, const std::string& user,
                               Moment moment, const Past& past, const Past& settled);

 private:
  struct Use {
    size_t begin;
    size_t end;
    bool writes;
    Moment moment;
    std::string user;
  };

  int device_;
  size_t bytes_;
  std::byte* address_;
  std::byte* contents_;
  std::vector<Use> uses_;
};

}  // namespace roundel::stand_in
