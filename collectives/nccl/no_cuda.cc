// Takes the place of cuda/ in a build without a CUDA toolkit.
#include "collectives/nccl/device.h"
#include "collectives/nccl/memory.h"
#include "common/failure.h"

namespace roundel::collectives::nccl {
namespace {

[[noreturn]] void refuse_gpu() {
  throw Failure(Failure::Kind::kUnsupported,
                "cannot use a GPU: this libroundel was built without a CUDA toolkit; build it with nvcc on "
                "the PATH, or copy the tensor to the CPU");
}

}  // namespace

int count_devices() { refuse_gpu(); }
std::unique_ptr<Device> open_device(int /*index*/, size_t /*staging_bytes*/, bool /*must_recover*/) {
  refuse_gpu();
}
MemoryInfo memory_info(int /*gpu*/) { refuse_gpu(); }
int gpu_of(const void* /*memory*/) { refuse_gpu(); }
std::shared_ptr<std::byte> allocate(int /*gpu*/, size_t /*bytes*/, const char* /*purpose*/) { refuse_gpu(); }
std::shared_ptr<void> pin(int /*gpu*/, std::span<std::byte> /*memory*/) { refuse_gpu(); }
SharedEvent enqueue_copies(Stream /*stream*/, std::span<const Copy> /*copies*/, bool /*within_gpu*/) {
  refuse_gpu();
}
void copy_and_wait(int /*gpu*/, Copy /*copy*/) { refuse_gpu(); }
void synchronize(Stream /*stream*/) { refuse_gpu(); }

}  // namespace roundel::collectives::nccl
