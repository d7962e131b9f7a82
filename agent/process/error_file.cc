#include "agent/process/error_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>

#include "common/concat.h"
#include "control/descriptors.h"
#include "control/secret.h"

namespace roundel::agent {
namespace {

constexpr size_t kMaxErrorFileBytes = 256 << 10;
constexpr size_t kRandomNameBytes = 12;

/// Empty if there is no folder for them.
std::filesystem::path error_file_prefix(pid_t agent) {
  for (const char* folder : std::initializer_list<const char*>{std::getenv("TMPDIR"), "/tmp", "/dev/shm"}) {
    if (folder != nullptr && *folder == '/' && ::access(concat(folder, "/.").c_str(), W_OK) == 0)
      return std::filesystem::path(folder) / concat("roundel-error-", agent, '-');
  }
  return {};
}

}  // namespace

ErrorFile::ErrorFile() : path_(error_file_prefix(::getpid())) {
  if (!path_.empty()) path_ += random_hex(kRandomNameBytes) + ".json";
}

ErrorFile::~ErrorFile() { ::unlink(path_.c_str()); }

std::string ErrorFile::contents() const {
  // The agent must not wait, whatever the worker has put there.
  const Fd file(::open(path_.c_str(), O_RDONLY | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC));
  if (!file) return {};
  std::string bytes(kMaxErrorFileBytes, '\0');
  bytes.resize(std::max<ssize_t>(::read(file.get(), bytes.data(), bytes.size()), 0));
  return bytes;
}

void ErrorFile::remove_all_of(pid_t agent) {
  const std::filesystem::path prefix = error_file_prefix(agent);
  std::error_code error;
  for (std::filesystem::directory_iterator entry(prefix.parent_path(), error); !error && entry != end(entry);
       entry.increment(error)) {
    if (entry->path().filename().native().starts_with(prefix.filename().native()))
      ::unlink(entry->path().c_str());
  }
}

}  // namespace roundel::agent
