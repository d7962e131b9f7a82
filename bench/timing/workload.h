#pragma once

#include <cstddef>

namespace timing {

/// One operation on one set of buffers. It is repeated in batches: prepare, run once or more, verify.
class Workload {
 public:
  virtual ~Workload() = default;

  /// Of the buffers that it passes to the library.
  [[nodiscard]] virtual size_t buffer_bytes() const = 0;
  /// The most runs in a batch for which the values stay finite.
  [[nodiscard]] virtual size_t longest_batch() const = 0;

  virtual void prepare() = 0;
  /// Writes the input anew, as prepare() did but `scale` times as large. Runs are then counted from here.
  virtual void rewrite(float scale) = 0;
  /// The only part that is timed.
  virtual void run() = 0;
  /// Throws unless every element is what `runs` runs should have left.
  virtual void verify(size_t runs) const = 0;
};

}  // namespace timing
