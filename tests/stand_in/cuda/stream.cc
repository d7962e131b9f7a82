#include "tests/stand_in/cuda/stream.h"

#include "tests/stand_in/breach.h"

namespace roundel::stand_in {

Stream::Stream(int stream_id, int its_device, int its_priority)
    : id(stream_id), device(its_device), priority(its_priority) {}

Stream::~Stream() {
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  changed_.notify_all();
  if (thread_.joinable()) thread_.join();
}

void Stream::push(std::function<void()> task) {
  const std::lock_guard lock(mutex_);
  // PyTorch makes over a hundred streams that it never uses.
  if (!thread_.joinable()) thread_ = std::thread([this] { serve(); });
  tasks_.push_back(std::move(task));
  changed_.notify_all();
}

bool Stream::has_run(uint64_t tick) {
  const std::lock_guard lock(mutex_);
  return run_ >= tick;
}

void Stream::await(uint64_t tick) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return run_ >= tick; });
}

void Stream::serve() {
  std::unique_lock lock(mutex_);
  for (;;) {
    changed_.wait(lock, [this] { return closing_ || !tasks_.empty(); });
    if (tasks_.empty()) return;
    std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    if (draw(16) == 0) std::this_thread::sleep_for(std::chrono::microseconds(draw(500)));
    task();
    task = nullptr;
    lock.lock();
    ++run_;
    changed_.notify_all();
  }
}

}  // namespace roundel::stand_in
