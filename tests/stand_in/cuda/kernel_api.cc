// The runtime's functions for kernels, among them those that nvcc's generated code calls. A launch of
// Roundel's kernel runs its body on the CPU, thread by thread. A framework's kernels are only counted.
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

bool is_own(const void* function) { return std::ranges::count(kernels, function, &Kernel::function) != 0; }

cudaError_t count_framework_kernel() {
  (void)Machine::get().use_current_device();
  ++Machine::get().counts.framework_kernels;
  return cudaSuccess;
}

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
  if (std::strstr(name, "roundel") == nullptr) return;
  require(std::strstr(name, "pass_kernel") != nullptr, "there is no body for the kernel ", name);
  kernel_for(nullptr).function = function;
}
void __cudaRegisterVar() {}

// Only a launch with <<< >>> gets here.
unsigned __cudaPushCallConfiguration() { return 0; }
cudaError_t __cudaPopCallConfiguration() { return cudaSuccess; }
cudaError_t __cudaGetKernel(const void** kernel, const void* function) {
  require(!is_own(function), "a kernel is launched with no look at the result");
  *kernel = function;
  return cudaSuccess;
}
cudaError_t __cudaLaunchKernel() { return count_framework_kernel(); }
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* /*config*/, const void* /*function*/,
                                void** /*arguments*/) {
  return count_framework_kernel();
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void* /*function*/,
                                                                   int /*threads*/, size_t /*shared*/,
                                                                   unsigned /*flags*/) {
  *blocks = 1;
  return cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* function) {
  (void)Machine::get().use_current_device();
  *attributes = {};
  if (is_own(function)) load(kernel_for(function));
  return cudaSuccess;
}

cudaError_t cudaLaunchKernel(const void* function, dim3 grid, dim3 block, void** arguments, size_t /*shared*/,
                             cudaStream_t stream) {
  if (!is_own(function)) return count_framework_kernel();
  ++Machine::get().counts.own_kernels;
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
    const size_t before_last_source = pass.sources == 0 ? 0 : (pass.sources - 1) * pass.stride;
    if (segment.from != nullptr)
      segment.from = launch.read(segment.from, before_last_source + segment.count * size_of(pass.from));
    segment.to = launch.write(segment.to, segment.count * size_of(pass.to));
  }
  launch.run([pass, threads = uint64_t{grid.x} * block.x] {
    for (uint64_t thread = threads; thread-- != 0;) run_pass(pass, thread, threads);
  });
  return cudaSuccess;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
