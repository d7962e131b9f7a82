#include "collectives/shm/mapping.h"

#include <sys/mman.h>

#include "common/failure.h"

namespace roundel::collectives::shm {

Mapping::Mapping(int file, size_t bytes, uint64_t offset) : bytes_(bytes) {
  const int flags = MAP_SHARED | (file < 0 ? MAP_ANONYMOUS : 0);
  void* data = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, flags, file, static_cast<off_t>(offset));
  if (data == MAP_FAILED) {
    const int error = errno;
    throw_errno(concat("map ", bytes, " bytes of shared memory"), error);
  }
  ::madvise(data, bytes, MADV_DONTFORK);
  data_ = static_cast<std::byte*>(data);
}

Mapping::~Mapping() { ::munmap(data_, bytes_); }

}  // namespace roundel::collectives::shm
