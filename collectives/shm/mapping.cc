#include "collectives/shm/mapping.h"

#include <sys/mman.h>

#include "common/concat.h"
#include "common/failure.h"

namespace roundel::collectives::shm {

Mapping::Mapping(const Fd& file, size_t bytes) : bytes_(bytes) {
  void* data =
      ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | (file ? 0 : MAP_ANONYMOUS), file.get(), 0);
  if (data == MAP_FAILED) {
    const int error = errno;
    throw_errno(concat("map ", bytes, " bytes of shared memory"), error);
  }
  ::madvise(data, bytes, MADV_DONTFORK);
  data_ = static_cast<std::byte*>(data);
}

Mapping::~Mapping() { ::munmap(data_, bytes_); }

}  // namespace roundel::collectives::shm
