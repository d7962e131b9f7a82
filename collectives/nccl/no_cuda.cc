// Takes the place of cuda/ in a build without a CUDA toolkit.
#include "collectives/nccl/device.h"
#include "common/failure.h"

namespace roundel::collectives::nccl {
namespace {

[[noreturn]] void refuse() {
  throw Failure(Failure::Kind::kUnsupported,
                "cannot use a GPU: this libroundel was built without a CUDA toolkit; build it with nvcc on "
                "the PATH, or copy the tensor to the CPU");
}

}  // namespace

int count_devices() { refuse(); }
std::unique_ptr<Device> open_device(int /*index*/, size_t /*staging_bytes*/, bool /*must_recover*/) {
  refuse();
}
void copy_and_wait(int /*index*/, void* /*stream*/, void* /*to*/, const void* /*from*/, size_t /*bytes*/,
                   bool /*to_gpu*/) {
  refuse();
}

}  // namespace roundel::collectives::nccl
