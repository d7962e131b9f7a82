#include "checkpoint/folder_lock.h"

#include <fcntl.h>

#include <random>
#include <thread>

#include "common/failure.h"

namespace roundel::checkpoint {

void FolderLock::acquire() {
  using namespace std::chrono_literals;
  // The workers of a job that has just been killed take a moment to end.
  const auto deadline = std::chrono::steady_clock::now() + 3s;
  for (hold(O_CREAT); has_rival(); hold(O_CREAT)) {
    file_.reset();
    if (std::chrono::steady_clock::now() > deadline) {
      refuse("another job is writing checkpoints to ", path_.parent_path().string(),
             "; stop it, or give this job another --checkpoint-dir");
    }
    std::this_thread::sleep_for(50ms + 1ms * (std::random_device()() % 100));
  }
}

void FolderLock::remove_file() const {
  if (file_) ::unlink(path_.c_str());
}

void FolderLock::hold(int flags) {
  if (file_) return;
  Fd file(::open(path_.c_str(), O_RDONLY | O_CLOEXEC | flags, 0666));
  flock own{.l_type = F_RDLCK, .l_whence = SEEK_SET, .l_start = static_cast<off_t>(job_) + 1, .l_len = 1};
  if (file && ::fcntl(file.get(), F_OFD_SETLK, &own) == 0) file_.emplace(std::move(file));
}

bool FolderLock::has_rival() const {
  const auto is_locked = [this](off_t start, off_t length) {
    flock range{.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = start, .l_len = length};
    return file_ && ::fcntl(file_->get(), F_OFD_GETLK, &range) == 0 && range.l_type != F_UNLCK;
  };
  const off_t own = static_cast<off_t>(job_) + 1;
  return is_locked(0, own) || is_locked(own + 1, 0);
}

}  // namespace roundel::checkpoint
