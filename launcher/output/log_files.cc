#include "launcher/output/log_files.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstdio>

#include "common/failure.h"

namespace roundel::launcher {
namespace {

[[noreturn]] void fail_on(std::string_view action, const std::string& path, int error = errno) {
  throw_errno(concat(action, " '", path, "' for --output-filename"), error);
}

void make_parents(const std::string& path) {
  for (size_t slash = path.find('/', 1); slash != std::string::npos; slash = path.find('/', slash + 1)) {
    const std::string folder = path.substr(0, slash);
    if (::access(folder.c_str(), F_OK) == 0) continue;
    if (::mkdir(folder.c_str(), 0777) != 0 && errno != EEXIST) fail_on("create the folder", folder);
  }
}

void rotate(const std::string& path) {
  struct stat status {};
  if (::lstat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode) || status.st_size == 0) return;
  size_t number = 1;
  while (::lstat(concat(path, '.', number).c_str(), &status) == 0) ++number;
  if (::rename(path.c_str(), concat(path, '.', number).c_str()) != 0) fail_on("set aside the old", path);
}

}  // namespace

LogFiles::LogFiles(std::string directory, uint32_t workers)
    : directory_(std::move(directory)), workers_(workers) {
  extend(workers);
}

void LogFiles::extend(uint32_t workers) {
  if (directory_.empty()) return;
  if (workers_ == 0) workers_ = workers;
  for (size_t index = files_.size(); index < size_t{2} * workers; ++index) {
    const std::string path = path_at(index);
    make_parents(path);
    rotate(path);
    Fd file(::open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
    if (!file) fail_on("open", path);
    files_.push_back(std::move(file));
  }
}

int LogFiles::descriptor(uint32_t rank, bool is_stderr) const {
  const size_t index = size_t{2} * rank + (is_stderr ? 1 : 0);
  return index < files_.size() ? files_[index].get() : -1;
}

std::string LogFiles::path_of(int fd) const {
  const auto file =
      std::find_if(files_.begin(), files_.end(), [&](const Fd& each) { return each.get() == fd; });
  return path_at(file - files_.begin());
}

std::string LogFiles::path_at(size_t index) const {
  std::string rank = concat(index / 2);
  rank.insert(0, std::max(concat(workers_ - 1).size(), rank.size()) - rank.size(), '0');
  return concat(directory_, "/rank.", rank, index % 2 == 0 ? "/stdout" : "/stderr");
}

}  // namespace roundel::launcher
