#include "collectives/shm/heap.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <bit>

#include "collectives/scratch.h"
#include "common/failure.h"

namespace roundel::collectives::shm {

Heap::Heap(Fd file, size_t region_bytes, int region)
    : file_(std::move(file)), region_bytes_(region_bytes), start_(region_bytes * region) {}

std::byte* Heap::allocate(size_t bytes) {
  const size_t page = ::sysconf(_SC_PAGESIZE);
  const size_t most = std::min<size_t>(region_bytes_, page * ::sysconf(_SC_PHYS_PAGES));
  const size_t length = round_up(std::clamp<size_t>(bytes, 1, most), page);

  const std::lock_guard lock(mutex_);
  uint64_t position = start_;
  for (const auto& [other, other_length] : taken_) {
    if (other - position >= length) break;
    position = other + other_length;
  }
  if (bytes > most || position + length > start_ + region_bytes_) {
    throw Failure(Failure::Kind::kSystem, "cannot allocate ", bytes,
                  " bytes of shared memory: a worker can have ", most, " at most on this host");
  }
  auto mapping = std::make_unique<Mapping>(file_.get(), length, position);
  std::byte* memory = mapping->data();
  taken_.emplace(position, length);
  buffers_.emplace(memory, Buffer{position, std::move(mapping)});
  return memory;
}

void Heap::free(const std::byte* memory) {
  const std::lock_guard lock(mutex_);
  const auto entry = buffers_.extract(memory);
  const auto& [position, mapping] = entry.mapped();
  // Gives the pages back, also those that peers have mapped. If that fails, the position is never used again.
  if (::fallocate(file_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(position),
                  static_cast<off_t>(mapping->size())) == 0) {
    taken_.erase(position);
  }
}

uint64_t Heap::locate(const std::byte* memory, size_t bytes) const {
  const std::lock_guard lock(mutex_);
  const auto after = buffers_.upper_bound(memory);
  if (after == buffers_.begin()) return kNowhere;
  const auto& [start, buffer] = *std::prev(after);
  const size_t offset = reinterpret_cast<uintptr_t>(memory) - reinterpret_cast<uintptr_t>(start);
  return offset + bytes <= buffer.mapping->size() ? buffer.position + offset : kNowhere;
}

std::byte* Heap::View::reach(const Heap& heap, uint64_t position, size_t bytes) {
  const size_t offset = position % heap.region_bytes_;
  std::unique_ptr<Mapping>& region = regions_[position - offset];
  if (!region || region->size() < offset + bytes) {
    region.reset();
    region = std::make_unique<Mapping>(heap.file_.get(), std::bit_ceil(offset + bytes), position - offset);
  }
  return region->data() + offset;
}

}  // namespace roundel::collectives::shm
