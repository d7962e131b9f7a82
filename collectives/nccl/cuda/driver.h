#pragma once

#include <cuda_runtime_api.h>

#include "collectives/nccl/work.h"
#include "common/failure.h"

namespace roundel::collectives::nccl {

/// Throws a Failure that reads "CUDA cannot <action>: ...", unless the status is success.
void check(cudaError_t status, const char* action);

[[nodiscard]] void* driver_entry_point(const char* name);

template <class Function>
[[nodiscard]] Function* driver_function(const char* name) {
  return reinterpret_cast<Function*>(driver_entry_point(name));
}

/// Makes a GPU the calling thread's current one while it lives. Calls made meanwhile do not spoil a graph
/// that another thread is capturing.
///
/// It restores the thread's context, not its device: a thread that has never used CUDA claims to be on GPU 0,
/// and going back there would take hundreds of megabytes from the worker that owns that GPU.
class OnDevice {
 public:
  explicit OnDevice(int index);
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;
  ~OnDevice();

 private:
  void* previous_ = nullptr;
  cudaStreamCaptureMode capture_mode_ = cudaStreamCaptureModeRelaxed;
};

/// For destructors.
template <class Release>
void release_on(int gpu, Release release) noexcept {
  try {
    const OnDevice on(gpu);
    release();
  } catch (const std::exception&) {
    // The GPU has failed or the process is exiting, and the resource goes with its context.
  }
}

class CudaEvent final : public Event {
 public:
  /// Marks the present end of a stream of that GPU.
  CudaEvent(int device, cudaStream_t stream);
  CudaEvent(const CudaEvent&) = delete;
  CudaEvent& operator=(const CudaEvent&) = delete;
  ~CudaEvent() override;

  void hold_back(void* stream) const override;
  void synchronize() const override;
  /// With its GPU current.
  [[nodiscard]] bool is_reached() const;

 private:
  int device_;
  cudaEvent_t event_ = nullptr;
};

}  // namespace roundel::collectives::nccl
