#pragma once

#include <cstddef>
#include <memory>
#include <roundel/roundel.hpp>
#include <span>

#include "pattern.h"
#include "settings.h"

namespace roundel::bench {

/// The elements in a rank's larger buffer: `bytes` rounded down to whole elements, and to equal blocks where
/// each rank has one, but never to nothing. A barrier has none.
[[nodiscard]] size_t element_count(const Subject& subject, size_t bytes, int ranks);

/// One subject at one size, with its buffers. Every rank makes the same calls. The first three arguments must
/// outlive it.
class Trial {
 public:
  Trial(const Context& job, const Settings& settings, const Subject& subject, size_t count);

  /// Fills the input, and makes every element of a separate output wrong.
  void prepare();
  void run();
  /// Of this rank's output. In place, that takes exactly one run since prepare().
  [[nodiscard]] size_t count_wrong() const;

 private:
  struct Buffer {
    std::shared_ptr<std::byte> memory;
    std::span<std::byte> bytes;
    Tensor tensor;
  };

  [[nodiscard]] Buffer allocate(size_t count) const;
  [[nodiscard]] Output into_output();

  const Context& job_;
  const Settings& settings_;
  const Subject& subject_;
  ReduceOptions options_;
  size_t block_;  // Elements.
  Buffer input_;
  Buffer output_;
};

}  // namespace roundel::bench
