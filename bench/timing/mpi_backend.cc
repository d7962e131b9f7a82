// Built once for each MPI. No status is checked, since by default MPI ends the job on any error.
#include <mpi.h>

#include <exception>

#include "backend.h"

namespace timing {
namespace {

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

  void allreduce(std::span<const float> input, std::span<float> output) override {
    const void* source = input.data() == output.data() ? MPI_IN_PLACE : input.data();
    MPI_Allreduce(source, output.data(), static_cast<int>(output.size()), MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
  }

  void barrier() override { MPI_Barrier(MPI_COMM_WORLD); }

  [[nodiscard]] double maximum(double value) override {
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return value;
  }

 private:
  int rank_ = 0;
  int size_ = 1;
};

}  // namespace

std::unique_ptr<Backend> join_job() { return std::make_unique<MpiBackend>(); }

}  // namespace timing
