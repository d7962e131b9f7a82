#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>

#include "collectives/shm/mapping.h"
#include "common/parent_only_fd.h"

namespace roundel::collectives::shm {

/// Buffers that the other ranks of the host can reach. All of them share one sparse file, in which each has a
/// region of its own to allocate from. Any thread may call anything.
class Heap {
 public:
  static constexpr uint64_t kNowhere = ~uint64_t{0};

  /// Maps other ranks' regions, as far as they are needed. One thread at a time.
  class View {
   public:
    /// The address of a position that a peer has located. It, and all of the region before it, stay valid
    /// until the next call for the same region.
    [[nodiscard]] std::byte* reach(const Heap& heap, uint64_t position, size_t bytes);

   private:
    std::map<uint64_t, std::unique_ptr<Mapping>> regions_;
  };

  /// `region` is the index of this rank's.
  Heap(Fd file, size_t region_bytes, int region);

  /// Zero-filled. Throws Failure if there is no room.
  [[nodiscard]] std::byte* allocate(size_t bytes);
  void free(const std::byte* memory);

  /// Where these bytes are in the file, or kNowhere unless they lie within one buffer.
  [[nodiscard]] uint64_t locate(const std::byte* memory, size_t bytes) const;

 private:
  struct Buffer {
    uint64_t position;
    std::unique_ptr<Mapping> mapping;
  };

  ParentOnlyFd file_;
  size_t region_bytes_;
  uint64_t start_;
  mutable std::mutex mutex_;
  std::map<const std::byte*, Buffer> buffers_;
  std::map<uint64_t, size_t> taken_;  ///< Lengths by position.
};

}  // namespace roundel::collectives::shm
