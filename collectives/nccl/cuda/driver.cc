#include "collectives/nccl/cuda/driver.h"

#include "collectives/nccl/device.h"
#include "common/failure.h"

namespace roundel::collectives::nccl {
namespace {

struct Contexts {
  int (*get_current)(void**) = driver_function<int(void**)>("cuCtxGetCurrent");
  int (*set_current)(void*) = driver_function<int(void*)>("cuCtxSetCurrent");
};

const Contexts& contexts() {
  static const Contexts functions;
  return functions;
}

std::string cuda_version_text(int version) { return concat(version / 1000, '.', version % 1000 / 10); }

std::string explain_missing_devices(cudaError_t status) {
  int driver = 0;
  if (cudaDriverGetVersion(&driver) != cudaSuccess || driver == 0) {
    return "this host has no NVIDIA driver (libcuda.so.1); install one, give the container its GPUs, or copy "
           "the tensor to the CPU";
  }
  if (status == cudaErrorInsufficientDriver) {
    return concat("the NVIDIA driver supports CUDA ", cuda_version_text(driver),
                  ", but libroundel was built with ", cuda_version_text(CUDART_VERSION),
                  "; update the driver, or build with an older toolkit");
  }
  if (status == cudaSuccess || status == cudaErrorNoDevice) {
    return "this worker sees none; check nvidia-smi and CUDA_VISIBLE_DEVICES";
  }
  return concat("CUDA does not start: ", cudaGetErrorString(status), "; check nvidia-smi");
}

}  // namespace

void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  throw Failure(status == cudaErrorMemoryAllocation ? Failure::Kind::kGpuMemory : Failure::Kind::kSystem,
                concat("CUDA cannot ", action, ": ", cudaGetErrorString(status)));
}

int count_devices() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaSuccess && count > 0) return count;
  throw Failure(Failure::Kind::kUnsupported, "cannot use a GPU: ", explain_missing_devices(status));
}

void* driver_entry_point(const char* name) {
  void* function = nullptr;
  cudaDriverEntryPointQueryResult found{};
#if CUDART_VERSION >= 12050
  check(cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault, &found),
        "load its driver");
#else
  check(cudaGetDriverEntryPoint(name, &function, cudaEnableDefault, &found), "load its driver");
#endif
  if (function == nullptr) check(cudaErrorSymbolNotFound, "load its driver");
  return function;
}

OnDevice::OnDevice(int index) {
  contexts().get_current(&previous_);
  check(cudaSetDevice(index), "use the tensor's GPU");
  cudaThreadExchangeStreamCaptureMode(&capture_mode_);
}

// NOLINTNEXTLINE(bugprone-exception-escape): the constructor has loaded the functions.
OnDevice::~OnDevice() {
  cudaThreadExchangeStreamCaptureMode(&capture_mode_);
  contexts().set_current(previous_);
}

CudaEvent::CudaEvent(int device, cudaStream_t stream) : device_(device) {
  const OnDevice on(device_);
  cudaStreamCaptureStatus capture{};
  check(cudaStreamIsCapturing(stream, &capture), "use the tensor's stream");
  if (capture != cudaStreamCaptureStatusNone) {
    throw Failure(
        Failure::Kind::kUnsupported,
        "the tensor's stream is being captured into a CUDA graph; call collectives outside the capture");
  }
  check(cudaEventCreateWithFlags(&event_, cudaEventDisableTiming), "make an event");
  if (const cudaError_t status = cudaEventRecord(event_, stream); status != cudaSuccess) {
    cudaEventDestroy(event_);
    check(status, "use the tensor's stream, which must be one of its GPU");
  }
}

CudaEvent::~CudaEvent() {
  release_on(device_, [this] { cudaEventDestroy(event_); });
}

void CudaEvent::synchronize() const {
  const OnDevice on(device_);
  check(cudaEventSynchronize(event_), "finish a copy");
}

void CudaEvent::hold_back(void* stream) const {
  const OnDevice on(device_);
  check(cudaStreamWaitEvent(static_cast<cudaStream_t>(stream), event_, 0), "order two streams");
}

bool CudaEvent::is_reached() const {
  const cudaError_t status = cudaEventQuery(event_);
  if (status != cudaErrorNotReady) check(status, "finish an operation");
  return status == cudaSuccess;
}

}  // namespace roundel::collectives::nccl
