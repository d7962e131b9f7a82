#include "runtime/agent/solo.h"

#include <sys/mman.h>

namespace roundel::runtime {

Fd SoloAgent::memory_file(const std::string& /*label*/, size_t bytes, int /*users*/) {
  Fd file(::memfd_create("roundel", MFD_CLOEXEC));
  if (!file || ::ftruncate(file.get(), static_cast<off_t>(bytes)) != 0) throw_errno("make shared memory");
  return file;
}

std::vector<Fd> SoloAgent::links(const std::string& /*label*/, std::span<const int> /*ranks*/) {
  throw std::logic_error("a world of one has no links");
}

void SoloAgent::interrupt() {
  const std::lock_guard lock(mutex_);
  interrupted_ = true;
  changed_.notify_all();
}

void SoloAgent::publish_id(const std::string& key, std::string_view value) {
  const std::lock_guard lock(mutex_);
  ids_.try_emplace(key, value);
  changed_.notify_all();
}

std::string SoloAgent::fetch_id(const std::string& key) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return interrupted_ || ids_.contains(key); });
  if (interrupted_) throw collectives::Interrupted();
  return ids_[key];
}

}  // namespace roundel::runtime
