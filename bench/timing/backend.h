// The one seam between the timing program and a library. Each program links exactly one implementation.
#pragma once

#include <memory>
#include <span>

namespace timing {

/// This process's place in a job. Every call blocks, and is one call of the library unless it says
/// otherwise. For one thread.
class Backend {
 public:
  virtual ~Backend() = default;

  [[nodiscard]] virtual int rank() const = 0;
  [[nodiscard]] virtual int size() const = 0;

  /// Memory from the library's own allocator. Let go of it before the back end.
  [[nodiscard]] virtual std::shared_ptr<float> allocate(size_t count) = 0;

  /// The sum over ranks. `input` is either `output` or apart from it.
  virtual void allreduce(std::span<const float> input, std::span<float> output) = 0;
  /// Starts a sum in place for each tensor, and then waits for them all.
  virtual void allreduce_each(std::span<const std::span<float>> tensors) = 0;

  /// From rank 0.
  virtual void broadcast(std::span<float> values) = 0;
  // In these three, every rank's block is of the same size.
  virtual void allgather(std::span<const float> input, std::span<float> output) = 0;
  virtual void reducescatter(std::span<const float> input, std::span<float> output) = 0;
  virtual void alltoall(std::span<const float> input, std::span<float> output) = 0;

  // These two keep ranks in step, outside the timed part.
  virtual void barrier() = 0;
  [[nodiscard]] virtual double maximum(double value) = 0;
};

/// Joins the job. The back end's destructor leaves it.
[[nodiscard]] std::unique_ptr<Backend> join_job();

}  // namespace timing
