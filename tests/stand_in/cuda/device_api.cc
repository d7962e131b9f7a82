// The runtime's functions for devices, and the driver's. STAND_IN_GPUS is the number of GPUs, and
// STAND_IN_DRIVER the driver's CUDA version.
#include <algorithm>
#include <string_view>

#include "tests/stand_in/breach.h"
#include "tests/stand_in/cuda/machine.h"

using namespace roundel::stand_in;

namespace {

int get_context(void** context) {
  *context = reinterpret_cast<void*>(static_cast<intptr_t>(Machine::current_device()) + 1);
  return 0;
}

int set_context(void* context) {
  Machine::current_device() = static_cast<int>(reinterpret_cast<intptr_t>(context)) - 1;
  return 0;
}

int gpu_of_pointer(void* result, int /*attribute*/, const void* address) {
  const std::lock_guard lock(Machine::get().mutex);
  const auto allocation = Machine::get().allocation_at(address);
  if (allocation) *static_cast<int*>(result) = allocation->device();
  return allocation ? 0 : 1;
}

int unknown_function() { return cudaErrorNotSupported; }

int gpus() { return std::stoi(setting("STAND_IN_GPUS", "8")); }

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the names differ between toolkits.

const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorMemoryAllocation ? "out of memory" : "an error of the stand-in";
}

cudaError_t cudaDriverGetVersion(int* version) {
  *version = std::stoi(setting("STAND_IN_DRIVER", std::to_string(CUDART_VERSION)));
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  int driver = 0;
  cudaDriverGetVersion(&driver);
  if (driver / 1000 < CUDART_VERSION / 1000) return cudaErrorInsufficientDriver;
  *count = gpus();
  return *count == 0 ? cudaErrorNoDevice : cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  if (device < 0 || device >= gpus()) return cudaErrorInvalidDevice;
  Machine::current_device() = device;
  (void)Machine::get().use_current_device();
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  *device = std::max(Machine::current_device(), 0);
  return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() {
  require(is_framework(__builtin_return_address(0)), "the whole device is synchronised");
  (void)Machine::get().use_current_device();
  Machine::get().synchronize();
  return cudaSuccess;
}

cudaError_t cudaGetLastError() { return cudaSuccess; }
cudaError_t cudaPeekAtLastError() { return cudaSuccess; }

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int /*device*/) {
  *properties = {.name = "stand-in"};
  properties->totalGlobalMem = total_memory();
  properties->major = 9;
  properties->multiProcessorCount = 132;
  properties->warpSize = 32;
  properties->maxThreadsPerBlock = 1024;
  properties->maxThreadsPerMultiProcessor = 2048;
  properties->sharedMemPerBlock = 48 << 10;
  std::ranges::fill(properties->maxThreadsDim, 1024);
  std::ranges::fill(properties->maxGridSize, 65535);
  return cudaSuccess;
}

// As libcuda.so.1.
extern "C" {
int cuInit(unsigned /*flags*/) { return 0; }
int cuCtxGetCurrent(void** context) { return get_context(context); }
int cuDevicePrimaryCtxGetState(int device, unsigned* flags, int* is_active) {
  *flags = 0;
  *is_active = Machine::get().context == device ? 1 : 0;
  return 0;
}
}

#if CUDART_VERSION >= 12050
cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned /*version*/,
                                             unsigned long long /*flags*/,
                                             cudaDriverEntryPointQueryResult* found) {
#else
cudaError_t cudaGetDriverEntryPoint(const char* name, void** function, unsigned long long /*flags*/,
                                    cudaDriverEntryPointQueryResult* found) {
#endif
  const std::map<std::string_view, void*> known{
      {"cuCtxGetCurrent", reinterpret_cast<void*>(get_context)},
      {"cuCtxSetCurrent", reinterpret_cast<void*>(set_context)},
      {"cuDevicePrimaryCtxGetState", reinterpret_cast<void*>(cuDevicePrimaryCtxGetState)},
      {"cuPointerGetAttribute", reinterpret_cast<void*>(gpu_of_pointer)}};
  *function = known.contains(name) ? known.at(name) : reinterpret_cast<void*>(unknown_function);
  if (found != nullptr) *found = cudaDriverEntryPointSuccess;
  return cudaSuccess;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
