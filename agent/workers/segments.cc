#include "agent/workers/segments.h"

#include <fcntl.h>
#include <sys/mman.h>

#include "common/failure.h"
#include "control/descriptors.h"

namespace roundel::agent {
namespace {

Fd make_memory(uint64_t bytes) {
  Fd memory(::memfd_create("roundel", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!memory || ::ftruncate(memory.get(), static_cast<off_t>(bytes)) != 0 ||
      ::fcntl(memory.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    const int error = errno;
    throw_errno(concat("make ", bytes, " bytes of shared memory"), error);
  }
  return memory;
}

}  // namespace

Fd Segments::take(const std::string& label, uint64_t bytes, uint32_t users) {
  if (bytes == 0 || users == 0) refuse("shared memory '", label, "' needs at least one byte and one user");
  auto entry = segments_.find(label);
  if (entry == segments_.end())
    entry = segments_.emplace(label, Segment{make_memory(bytes), bytes, users}).first;
  Segment& segment = entry->second;
  if (segment.bytes != bytes || segment.users != users) {
    throw Failure(Failure::Kind::kMismatch, "shared memory '", label, "' was asked for as ", segment.bytes,
                  " bytes for ", segment.users, " workers, and as ", bytes, " bytes for ", users);
  }
  Fd copy = duplicate(segment.memory.get());
  if (++segment.taken == users) segments_.erase(entry);
  return copy;
}

}  // namespace roundel::agent
