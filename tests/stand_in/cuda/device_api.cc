// The runtime's functions for devices and memory. STAND_IN_GPUS is the number of GPUs, and STAND_IN_DRIVER
// the driver's CUDA version.
#include <cstring>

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

cudaError_t cudaDeviceSynchronize() { end_with_breach("the whole device is synchronised"); }

#if CUDART_VERSION >= 12050
cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned /*version*/,
                                             unsigned long long /*flags*/,
                                             cudaDriverEntryPointQueryResult* /*found*/) {
#else
cudaError_t cudaGetDriverEntryPoint(const char* name, void** function, unsigned long long /*flags*/,
                                    cudaDriverEntryPointQueryResult* /*found*/) {
#endif
  *function = nullptr;
  if (std::strcmp(name, "cuCtxGetCurrent") == 0) *function = reinterpret_cast<void*>(get_context);
  if (std::strcmp(name, "cuCtxSetCurrent") == 0) *function = reinterpret_cast<void*>(set_context);
  return cudaSuccess;
}

cudaError_t cudaMallocAsync(void** address, size_t bytes, cudaStream_t /*stream*/) {
  Machine& machine = Machine::get();
  if (bytes > std::stoull(setting("STAND_IN_MEMORY", "17179869184"))) return cudaErrorMemoryAllocation;
  auto allocation = std::make_shared<Allocation>(machine.use_current_device(), bytes);
  *address = allocation->address();
  const std::lock_guard lock(machine.mutex);
  machine.allocations[*address] = std::move(allocation);
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** address, size_t bytes) {
  require(Machine::get().pending_collectives == 0, "cudaMalloc could wait for a collective that is pending");
  return cudaMallocAsync(address, bytes, nullptr);
}

cudaError_t cudaFreeAsync(void* address, cudaStream_t stream) {
  Launch launch(stream, "a free");
  auto& allocations = Machine::get().allocations;
  require(allocations.contains(address), "memory is freed that was not allocated");
  (void)launch.write(address, allocations[address]->bytes());
  allocations.erase(address);
  launch.run([] {});
  return cudaSuccess;
}

cudaError_t cudaFree(void* address) {
  require(Machine::get().pending_collectives == 0, "cudaFree would wait for a collective that is pending");
  return cudaFreeAsync(address, nullptr);
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* address) {
  Machine& machine = Machine::get();
  (void)machine.use_current_device();
  const std::lock_guard lock(machine.mutex);
  const auto allocation = machine.allocation_at(address);
  *attributes = {};
  attributes->type = allocation ? cudaMemoryTypeDevice : cudaMemoryTypeUnregistered;
  attributes->device = allocation ? allocation->device() : -2;
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  if (bytes == 0) return cudaSuccess;
  Launch launch(stream, "a copy");
  if (kind == cudaMemcpyHostToDevice) {
    // CUDA takes pageable memory before it returns.
    launch.run(
        [target = launch.write(to, bytes), taken = std::string(static_cast<const char*>(from), bytes)] {
          std::memcpy(target, taken.data(), taken.size());
        });
    return cudaSuccess;
  }
  const std::byte* source = launch.read(from, bytes);
  void* target = kind == cudaMemcpyDeviceToHost ? to : launch.write(to, bytes);
  launch.run([=] { std::memcpy(target, source, bytes); });
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) {
  Launch launch(stream, "a fill");
  launch.run([=, target = launch.write(to, bytes)] { std::memset(target, value, bytes); });
  return cudaSuccess;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
