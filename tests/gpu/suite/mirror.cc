#include "tests/gpu/suite/mirror.h"

#include <deque>
#include <map>
#include <mutex>

#include "tests/conformance/worker.h"
#include "tests/gpu/gpu_memory.h"

namespace roundel::tests {
namespace {

[[maybe_unused]] const bool kAnnounced = (reduces_with_nccl = true);

/// The GPU's copies of one operation's tensors.
class Mirror {
 public:
  Mirror() { use_own_gpu(); }
  Mirror(const Mirror&) = delete;
  Mirror& operator=(const Mirror&) = delete;

  const roundel_tensor* in(const roundel_tensor* tensors, size_t count = 1) {
    return move(tensors, count, inputs_);
  }
  const roundel_tensor* out(const roundel_tensor* tensors, size_t count = 1) {
    return move(tensors, count, outputs_);
  }

  const roundel_allocator* out(const roundel_allocator* allocator) {
    if (Unmirrored::active) return allocator;
    theirs_ = *allocator;
    return &ours_;
  }

  void copy_back() {
    use_own_gpu();
    for (const auto& [host, memory] : std::exchange(results_, {})) memory->read(host);
  }

 private:
  static const GpuStream& stream() {
    static const auto* shared = new GpuStream;
    return *shared;
  }

  const roundel_tensor* move(const roundel_tensor* tensors, size_t count,
                             std::vector<roundel_tensor>& moved) {
    if (Unmirrored::active) return tensors;
    moved.assign(tensors, tensors + count);
    for (roundel_tensor& tensor : moved) {
      size_t bytes = size_of(static_cast<DataType>(tensor.dtype));
      for (int axis = 0; axis < tensor.ndim; ++axis) bytes *= tensor.shape[axis];
      const auto [entry, is_new] = memory_.try_emplace(bytes == 0 ? nullptr : tensor.data, stream(), bytes);
      if (bytes != 0 && is_new) entry->second.write(tensor.data);
      if (bytes != 0 && &moved == &outputs_) results_.emplace_back(tensor.data, &entry->second);
      tensor.data = entry->second.data();
      tensor.device_type = ROUNDEL_CUDA;
      tensor.device_index = stream().device();
      tensor.stream = stream().get();
    }
    return moved.data();
  }

  // As a caching allocator would, it hands out memory that the stream is still writing to.
  static void* allocate(void* user, size_t index, const roundel_tensor* wanted, size_t bytes) {
    Mirror& self = *static_cast<Mirror*>(user);
    if (wanted->device_type != ROUNDEL_CUDA || wanted->stream != stream().get()) return nullptr;
    roundel_tensor on_host = *wanted;
    on_host.device_type = ROUNDEL_CPU;
    void* host = self.theirs_.allocate(self.theirs_.user, index, &on_host, bytes);
    if (host == nullptr || bytes == 0) return nullptr;
    check_cuda(cudaSetDevice(wanted->device_index));
    const GpuMemory& memory = self.allocated_.emplace_back(stream(), bytes);
    check_cuda(cudaMemsetAsync(memory.data(), 0x77, bytes, stream().get()));
    self.results_.emplace_back(host, &memory);
    return memory.data();
  }

  std::vector<roundel_tensor> inputs_;
  std::vector<roundel_tensor> outputs_;
  std::map<const void*, GpuMemory> memory_;
  std::deque<GpuMemory> allocated_;
  std::vector<std::pair<void*, const GpuMemory*>> results_;
  roundel_allocator theirs_{};
  roundel_allocator ours_{sizeof(roundel_allocator), allocate, this};
};

std::mutex mirrors_mutex;
std::map<roundel_request*, std::shared_ptr<Mirror>> mirrors;

std::shared_ptr<Mirror> mirror_of(roundel_request* request, bool forget) {
  const std::lock_guard lock(mirrors_mutex);
  const auto found = mirrors.find(request);
  std::shared_ptr<Mirror> mirror = found == mirrors.end() ? nullptr : found->second;
  if (forget) mirrors.erase(request);
  return mirror;
}

}  // namespace

#define ROUNDEL_LIST(...) __VA_ARGS__
#define ROUNDEL_MIRROR(name, parameters, arguments)                                                \
  decltype(name) __real_##name;                                                                    \
  decltype(name##_async) __real_##name##_async;                                                    \
  roundel_status __wrap_##name(roundel_context* context, ROUNDEL_LIST parameters) {                \
    Mirror mirror;                                                                                 \
    const roundel_status status = __real_##name(context, ROUNDEL_LIST arguments);                  \
    if (status == ROUNDEL_OK) mirror.copy_back();                                                  \
    return status;                                                                                 \
  }                                                                                                \
  roundel_status __wrap_##name##_async(roundel_context* context, ROUNDEL_LIST parameters,          \
                                       roundel_request** request) {                                \
    const auto kept = std::make_shared<Mirror>();                                                  \
    Mirror& mirror = *kept;                                                                        \
    const roundel_status status = __real_##name##_async(context, ROUNDEL_LIST arguments, request); \
    const std::lock_guard lock(mirrors_mutex);                                                     \
    if (status == ROUNDEL_OK) mirrors[*request] = kept;                                            \
    return status;                                                                                 \
  }

using Tensors = const roundel_tensor*;
using Allocator = const roundel_allocator*;
using Plain = const roundel_options*;
using Reducing = const roundel_reduce_options*;

extern "C" {

ROUNDEL_MIRROR(roundel_allreduce, (Tensors input, Tensors output, Reducing options),
               (mirror.in(input), mirror.out(output), options))
ROUNDEL_MIRROR(roundel_reducescatter, (Tensors input, Tensors output, Reducing options),
               (mirror.in(input), mirror.out(output), options))
ROUNDEL_MIRROR(roundel_grouped_allreduce, (Tensors input, Tensors output, size_t count, Reducing options),
               (mirror.in(input, count), mirror.out(output, count), count, options))
ROUNDEL_MIRROR(roundel_grouped_reducescatter, (Tensors input, Tensors output, size_t count, Reducing options),
               (mirror.in(input, count), mirror.out(output, count), count, options))
ROUNDEL_MIRROR(roundel_allgather, (Tensors input, Allocator output, Plain options),
               (mirror.in(input), mirror.out(output), options))
ROUNDEL_MIRROR(roundel_grouped_allgather, (Tensors input, size_t count, Allocator output, Plain options),
               (mirror.in(input, count), count, mirror.out(output), options))
ROUNDEL_MIRROR(roundel_alltoall,
               (Tensors input, const roundel_splits* splits, Allocator output, Plain options),
               (mirror.in(input), splits, mirror.out(output), options))
ROUNDEL_MIRROR(roundel_broadcast, (Tensors input, Tensors output, int32_t root, Plain options),
               (mirror.in(input), mirror.out(output), root, options))
ROUNDEL_MIRROR(roundel_reduce, (Tensors input, Tensors output, int32_t root, Reducing options),
               (mirror.in(input), mirror.out(output), root, options))
ROUNDEL_MIRROR(roundel_allgather_into, (Tensors input, Tensors output, Plain options),
               (mirror.in(input), mirror.out(output), options))
ROUNDEL_MIRROR(roundel_gather, (Tensors input, Tensors output, int32_t root, Plain options),
               (mirror.in(input), mirror.out(output), root, options))
ROUNDEL_MIRROR(roundel_scatter, (Tensors input, Tensors output, int32_t root, Plain options),
               (mirror.in(input), mirror.out(output), root, options))
ROUNDEL_MIRROR(roundel_alltoall_into,
               (Tensors input, const int64_t* sent, Tensors output, const int64_t* received, Plain options),
               (mirror.in(input), sent, mirror.out(output), received, options))
ROUNDEL_MIRROR(roundel_send, (Tensors input, int32_t peer, int32_t tag, Plain options),
               (mirror.in(input), peer, tag, options))
ROUNDEL_MIRROR(roundel_recv, (Tensors output, int32_t peer, int32_t tag, int32_t* source, Plain options),
               (mirror.out(output), peer, tag, source, options))

decltype(roundel_wait) __real_roundel_wait;
roundel_status __wrap_roundel_wait(roundel_request* request, int64_t timeout_ms) {
  const roundel_status status = __real_roundel_wait(request, timeout_ms);
  if (const auto mirror = mirror_of(request, false); mirror && status == ROUNDEL_OK) mirror->copy_back();
  return status;
}

decltype(roundel_request_free) __real_roundel_request_free;
void __wrap_roundel_request_free(roundel_request* request) {
  use_own_gpu();
  __wrap_roundel_wait(request, -1);
  const auto mirror = mirror_of(request, true);
  __real_roundel_request_free(request);
}
}

}  // namespace roundel::tests
