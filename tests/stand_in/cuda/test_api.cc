// What tests in Python call, through tests/gpu/check/stand_in.py.
#include "tests/stand_in/cuda/machine.h"

using namespace roundel::stand_in;

extern "C" {

const Counts* stand_in_counts() { return &Machine::get().counts; }

/// For a test that does the work of a framework's kernel: it is checked for races as a task of the stream,
/// and returns once the bytes may be used. That wait is not counted, and orders nothing.
void* stand_in_reach(cudaStream_t handle, const void* address, size_t bytes, bool writes) {
  std::shared_ptr<Stream> stream;
  uint64_t tick = 0;
  const std::byte* contents = nullptr;
  {
    Launch launch(handle, "PyTorch's kernel");
    contents = writes ? launch.write(address, bytes) : launch.read(address, bytes);
    stream = launch.stream();
    tick = launch.moment().tick;
    launch.run([] {});
  }
  stream->await(tick);
  return const_cast<std::byte*>(contents);
}
}
