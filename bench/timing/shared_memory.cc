#include "shared_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <filesystem>
#include <random>
#include <string>
#include <system_error>

#include "common/fd.h"

namespace timing {
namespace {

void require(bool success) {
  if (!success) throw std::system_error(errno, std::generic_category(), "cannot share a page between ranks");
}

}  // namespace

std::shared_ptr<void> share_memory(Backend& backend, size_t bytes) {
  // A file, since ranks on different hosts of this machine have nothing else in common.
  const auto number = static_cast<uint64_t>(backend.maximum(std::random_device()()));
  const auto path = std::filesystem::temp_directory_path() / ("timing-" + std::to_string(number));
  roundel::Fd file;
  if (backend.rank() == 0) {
    file = roundel::Fd(open(path.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
    require(file && ftruncate(file.get(), static_cast<off_t>(bytes)) == 0);
  }
  backend.barrier();
  if (backend.rank() != 0) {
    file = roundel::Fd(open(path.c_str(), O_RDWR | O_CLOEXEC));
    require(file.get() >= 0);
  }
  backend.barrier();
  if (backend.rank() == 0) require(unlink(path.c_str()) == 0);
  void* mapping = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  require(mapping != MAP_FAILED);
  return {mapping, [bytes](void* memory) { munmap(memory, bytes); }};
}

}  // namespace timing
