// Built once for each MPI. No status is checked, since by default MPI ends the job on any error.
#include <mpi.h>

#include <exception>
#include <vector>

#include "backend.h"

namespace timing {
namespace {

int length(std::span<const float> values) { return static_cast<int>(values.size()); }

class MpiBackend final : public Backend {
 public:
  // Plain MPI_Init asks for no thread safety, which is MPI's fastest mode.
  MpiBackend() {
    MPI_Init(nullptr, nullptr);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
    MPI_Comm_size(MPI_COMM_WORLD, &size_);
  }

  // After an error, MPI_Finalize would wait for ranks that are inside a collective.
  ~MpiBackend() override {
    if (std::uncaught_exceptions() == 0) MPI_Finalize();
  }

  [[nodiscard]] int rank() const override { return rank_; }
  [[nodiscard]] int size() const override { return size_; }

  [[nodiscard]] std::shared_ptr<float> allocate(size_t count) override {
    void* memory = nullptr;
    MPI_Alloc_mem(static_cast<MPI_Aint>(count * sizeof(float)), MPI_INFO_NULL, &memory);
    return {static_cast<float*>(memory), MPI_Free_mem};
  }

  void allreduce(std::span<const float> input, std::span<float> output) override {
    const void* source = input.data() == output.data() ? MPI_IN_PLACE : input.data();
    MPI_Allreduce(source, output.data(), length(output), MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
  }

  void allreduce_each(std::span<const std::span<float>> tensors) override {
    requests_.resize(tensors.size());
    for (size_t i = 0; i < tensors.size(); ++i) {
      MPI_Iallreduce(MPI_IN_PLACE, tensors[i].data(), length(tensors[i]), MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD,
                     &requests_[i]);
    }
    MPI_Waitall(static_cast<int>(requests_.size()), requests_.data(), MPI_STATUSES_IGNORE);
  }

  void broadcast(std::span<float> values) override {
    MPI_Bcast(values.data(), length(values), MPI_FLOAT, 0, MPI_COMM_WORLD);
  }

  void allgather(std::span<const float> input, std::span<float> output) override {
    MPI_Allgather(input.data(), length(input), MPI_FLOAT, output.data(), length(input), MPI_FLOAT,
                  MPI_COMM_WORLD);
  }

  // Open MPI has better algorithms for this call than for MPI_Reduce_scatter_block.
  void reducescatter(std::span<const float> input, std::span<float> output) override {
    blocks_.assign(size_, length(output));
    MPI_Reduce_scatter(input.data(), output.data(), blocks_.data(), MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
  }

  void alltoall(std::span<const float> input, std::span<float> output) override {
    const int block = length(input) / size_;
    MPI_Alltoall(input.data(), block, MPI_FLOAT, output.data(), block, MPI_FLOAT, MPI_COMM_WORLD);
  }

  void barrier() override { MPI_Barrier(MPI_COMM_WORLD); }

  [[nodiscard]] double maximum(double value) override {
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return value;
  }

 private:
  int rank_ = 0;
  int size_ = 1;
  std::vector<MPI_Request> requests_;
  std::vector<int> blocks_;
};

}  // namespace

std::unique_ptr<Backend> join_job() { return std::make_unique<MpiBackend>(); }

}  // namespace timing
