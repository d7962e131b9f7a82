// The C functions for buffers in shared memory.
#include <map>

#include "runtime/api/handles.h"

namespace api = roundel::runtime::api;
using roundel::collectives::shm::Heap;

namespace {

/// Keeps each buffer's heap alive until it is freed, whatever becomes of its context.
struct Owners {
  api::Birthplace birthplace;
  std::mutex mutex;
  std::map<void*, std::shared_ptr<Heap>> heaps;
  Owners* parents = nullptr;  ///< A forked child starts afresh, since the lock may have been held.
};

// Never destroyed, so that exit handlers can still free their buffers.
Owners& owners() {
  static std::atomic<Owners*> current = new Owners;
  Owners* seen = current.load();
  if (seen->birthplace.is_here()) return *seen;
  auto* fresh = new Owners{.parents = seen};
  if (!current.compare_exchange_strong(seen, fresh)) delete fresh;
  return *current.load();
}

}  // namespace

roundel_status roundel_alloc(roundel_context* context, size_t bytes, void** memory) {
  return api::guarded([&] {
    api::required(memory, "memory") = nullptr;
    std::shared_ptr<Heap> heap = api::worker_of(context).heap();
    std::byte* buffer = heap->allocate(bytes);
    Owners& all = owners();
    const std::lock_guard lock(all.mutex);
    all.heaps.emplace(buffer, std::move(heap));
    *memory = buffer;
  });
}

roundel_status roundel_free(void* memory) {
  if (memory == nullptr) return ROUNDEL_OK;
  return api::guarded([&] {
    Owners& all = owners();
    const std::lock_guard lock(all.mutex);
    const auto owner = all.heaps.extract(memory);
    if (owner) return owner.mapped()->free(static_cast<std::byte*>(memory));
    if (all.parents == nullptr)
      roundel::refuse("this memory is not from roundel_alloc, or has been freed already");
  });
}
