// The runtime's functions for memory.
#include <cstring>

#include "tests/stand_in/breach.h"
#include "tests/stand_in/cuda/machine.h"

using namespace roundel::stand_in;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the names differ between toolkits.

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  Machine& machine = Machine::get();
  (void)machine.use_current_device();
  const std::lock_guard lock(machine.mutex);
  *free = *total = total_memory();
  for (const auto& [address, allocation] : machine.allocations) *free -= std::min(*free, allocation->bytes());
  return cudaSuccess;
}

cudaError_t cudaMallocAsync(void** address, size_t bytes, cudaStream_t /*stream*/) {
  Machine& machine = Machine::get();
  size_t free = 0;
  size_t total = 0;
  cudaMemGetInfo(&free, &total);
  if (bytes > free) return cudaErrorMemoryAllocation;
  auto allocation = std::make_shared<Allocation>(machine.use_current_device(), bytes);
  *address = allocation->address();
  const std::lock_guard lock(machine.mutex);
  machine.allocations[*address] = std::move(allocation);
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** address, size_t bytes) {
  require(Machine::get().pending_collectives == 0 || is_framework(__builtin_return_address(0)),
          "cudaMalloc could wait for a collective that is pending");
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
  if (address == nullptr) return cudaSuccess;
  if (is_framework(__builtin_return_address(0)))
    Machine::get().synchronize();
  else
    require(Machine::get().pending_collectives == 0, "cudaFree would wait for a collective that is pending");
  return cudaFreeAsync(address, nullptr);
}

cudaError_t cudaHostRegister(void* address, size_t bytes, unsigned /*flags*/) {
  (void)Machine::get().use_current_device();
  const std::lock_guard lock(Machine::get().mutex);
  Machine::get().pinned[address] = bytes;
  return cudaSuccess;
}

cudaError_t cudaHostUnregister(void* address) {
  const std::lock_guard lock(Machine::get().mutex);
  require(Machine::get().pinned.erase(address) == 1, "memory is unpinned that was not pinned");
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void** address, size_t bytes, unsigned flags) {
  *address = std::malloc(bytes);
  return cudaHostRegister(*address, bytes, flags);
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* address) {
  Machine& machine = Machine::get();
  (void)machine.use_current_device();
  const std::lock_guard lock(machine.mutex);
  const auto allocation = machine.allocation_at(address);
  *attributes = {};
  attributes->type = allocation ? cudaMemoryTypeDevice : cudaMemoryTypeUnregistered;
  if (machine.is_pinned(address)) attributes->type = cudaMemoryTypeHost;
  attributes->device = allocation ? allocation->device() : -2;
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  if (bytes == 0) return cudaSuccess;
  Machine& machine = Machine::get();
  Launch launch(stream, "a copy");
  const bool infers = kind == cudaMemcpyDefault;
  const bool from_host = infers ? !machine.allocation_at(from) : kind == cudaMemcpyHostToDevice;
  const bool to_host = infers ? !machine.allocation_at(to) : kind == cudaMemcpyDeviceToHost;
  const void* source = from_host ? from : launch.read(from, bytes);
  void* target = to_host ? to : launch.write(to, bytes);
  if (to_host) machine.counts.bytes_to_host += bytes;
  if (to_host && !machine.is_pinned(to)) machine.counts.pageable_bytes_to_host += bytes;
  if (from_host && !machine.is_pinned(from)) {
    // CUDA takes pageable memory before it returns.
    launch.run([target, taken = std::string(static_cast<const char*>(from), bytes)] {
      std::memcpy(target, taken.data(), taken.size());
    });
  } else {
    launch.run([=] { std::memcpy(target, source, bytes); });
  }
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) {
  Launch launch(stream, "a fill");
  launch.run([=, target = launch.write(to, bytes)] { std::memset(target, value, bytes); });
  return cudaSuccess;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
