#include "runtime/elastic/buffer.h"

#include <sys/mman.h>

#include "collectives/scratch.h"
#include "common/failure.h"

namespace roundel::runtime {
namespace {

namespace nccl = collectives::nccl;

std::shared_ptr<std::byte> map_pages(size_t bytes) {
  void* memory = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw_errno(concat("allocate ", bytes >> 20, " MiB for a commit"));
  ::madvise(memory, bytes, MADV_DONTFORK);
  // With small pages, most of the time that it takes to fill a new snapshot is faults.
  ::madvise(memory, bytes, MADV_HUGEPAGE);
  return {static_cast<std::byte*>(memory), [bytes](void* own) { ::munmap(own, bytes); }};
}

}  // namespace

Buffer::~Buffer() {
  try {
    await();
  } catch (const std::exception&) {
    // The GPU has failed, so it copies no more.
  }
}

void Buffer::allocate(size_t bytes, Kind kind, int gpu) {
  release();
  const size_t capacity = collectives::round_up(bytes, kind == Kind::kPageable ? 4096 : 1 << 20);
  memory_ = kind == Kind::kDevice
                ? nccl::allocate(gpu, capacity,
                                 "elastic state; ROUNDEL_COMMIT_MEMORY=host keeps commits off the GPU")
                : map_pages(capacity);
  if (kind == Kind::kPinned) pinning_ = nccl::pin(gpu, {data(), capacity});
  capacity_ = capacity;
  kind_ = kind;
  gpu_ = gpu;
}

void Buffer::release() {
  await();
  last_use_.reset();
  pinning_.reset();
  memory_.reset();
  capacity_ = 0;
  kind_ = Kind::kPageable;
}

nccl::SharedEvent Buffer::last_use() const {
  const std::lock_guard lock(mutex_);
  return last_use_;
}

void Buffer::enqueue(nccl::Stream stream, std::span<const nccl::Copy> copies) const {
  if (const nccl::SharedEvent earlier = last_use()) earlier->hold_back(stream.handle);
  nccl::SharedEvent done = nccl::enqueue_copies(stream, copies, is_on_device() && stream.gpu == gpu_);
  const std::lock_guard lock(mutex_);
  last_use_ = std::move(done);
}

void Buffer::await() const {
  if (const nccl::SharedEvent earlier = last_use()) earlier->synchronize();
}

void Buffer::copy(nccl::Copy copy, int gpu) const {
  await();
  if (gpu < 0 && !is_on_device()) return collectives::copy_bytes(copy.to, copy.from, copy.bytes);
  nccl::copy_and_wait(gpu < 0 ? gpu_ : gpu, copy);
}

}  // namespace roundel::runtime
