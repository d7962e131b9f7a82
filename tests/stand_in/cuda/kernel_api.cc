// The runtime's functions for kernels, among them those that nvcc's generated code calls. A launch of
// Roundel's kernel runs its body on the CPU, thread by thread.
#include <array>
#include <cstring>
#include <span>

#include "collectives/nccl/cuda/pass_body.h"
#include "tests/stand_in/breach.h"
#include "tests/stand_in/cuda/machine.h"

using namespace roundel::stand_in;
using roundel::collectives::size_of;
using roundel::collectives::nccl::Pass;

namespace {

struct Kernel {
  const void* function = nullptr;
  std::atomic<bool> loaded = false;
};

// A program may link the kernel beside the library's copy.
std::array<Kernel, 4> kernels;

Kernel& kernel_for(const void* function) {
  const auto found = std::ranges::find(kernels, function, &Kernel::function);
  require(found != kernels.end(), "a kernel is used that nvcc has not registered");
  return *found;
}

void load(Kernel& kernel) {
  if (kernel.loaded.exchange(true)) return;
  require(Machine::get().pending_collectives == 0,
          "loading a kernel would wait for a collective that is pending");
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the names differ between toolkits.
extern "C" {

void** __cudaRegisterFatBinary(void* /*binary*/) {
  static void* handle = nullptr;
  return &handle;
}
void __cudaRegisterFatBinaryEnd(void** /*handle*/) {}
char __cudaInitModule(void** /*handle*/) { return 1; }
void __cudaUnregisterFatBinary(void** /*handle*/) {}

void __cudaRegisterFunction(void** /*handle*/, const char* function, char* /*device_function*/,
                            const char* name) {
  require(std::strstr(name, "pass_kernel") != nullptr, "there is no body for the kernel ", name);
  kernel_for(nullptr).function = function;
}

// Only a launch with <<< >>> gets here.
void __cudaPopCallConfiguration() { end_with_breach("a kernel is launched with no look at the result"); }
void __cudaGetKernel() { __cudaPopCallConfiguration(); }
void __cudaLaunchKernel() { __cudaPopCallConfiguration(); }
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* function) {
  (void)Machine::get().use_current_device();
  *attributes = {};
  load(kernel_for(function));
  return cudaSuccess;
}

cudaError_t cudaLaunchKernel(const void* function, dim3 grid, dim3 block, void** arguments, size_t /*shared*/,
                             cudaStream_t stream) {
  require(kernel_for(function).loaded,
          "a kernel is left to load at its first launch, which could wait for a collective");
  if (grid.x == 0 || grid.x >= 1U << 31 || block.x == 0 || block.x > 1024)
    return cudaErrorInvalidConfiguration;

  Pass pass = *static_cast<const Pass*>(arguments[0]);
  require(pass.size <= Pass::kMostSegments, "a pass has too many segments");
  Launch launch(stream, "Roundel's kernel");
  for (Pass::Segment& segment : std::span(pass.segments, pass.size)) {
    require(reinterpret_cast<uintptr_t>(segment.from) % size_of(pass.from) == 0 &&
                reinterpret_cast<uintptr_t>(segment.to) % size_of(pass.to) == 0,
            "a kernel makes a misaligned access");
    if (segment.from != nullptr) segment.from = launch.read(segment.from, segment.count * size_of(pass.from));
    segment.to = launch.write(segment.to, segment.count * size_of(pass.to));
  }
  launch.run([pass, threads = uint64_t{grid.x} * block.x] {
    for (uint64_t thread = threads; thread-- != 0;) run_pass(pass, thread, threads);
  });
  return cudaSuccess;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
