// The one seam between the timing program and a library. Each program links exactly one implementation.
#pragma once

#include <memory>
#include <span>

namespace timing {

/// This process's place in a job. Every call blocks, and is one call of the library. For one thread.
class Backend {
 public:
  virtual ~Backend() = default;

  [[nodiscard]] virtual int rank() const = 0;
  [[nodiscard]] virtual int size() const = 0;

  /// The sum over ranks. `input` is either `output` or apart from it.
  virtual void allreduce(std::span<const float> input, std::span<float> output) = 0;

  // These two keep ranks in step, outside the timed part.
  virtual void barrier() = 0;
  [[nodiscard]] virtual double maximum(double value) = 0;
};

/// Joins the job. The back end's destructor leaves it.
[[nodiscard]] std::unique_ptr<Backend> join_job();

}  // namespace timing
