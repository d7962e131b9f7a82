#include "launcher/output/console.h"

#include <condition_variable>
#include <deque>
#include <mutex>
#include <set>

#include "control/descriptors.h"

namespace roundel::launcher {

struct Console::Queue {
  struct Item {
    int fd = -1;
    std::string bytes;
    Callback done;
  };

  void serve(EventLoop& loop, const std::function<void(int, int)>& on_error) {
    std::set<int> broken;
    std::unique_lock lock(mutex);
    while (true) {
      changed.wait(lock, [this] { return closed || !items.empty(); });
      if (closed) return;
      Item item = std::move(items.front());
      items.pop_front();
      writing = true;
      lock.unlock();
      const int error = broken.contains(item.fd) ? 0 : write_all(item.fd, item.bytes);
      lock.lock();
      writing = false;
      if (closed) return;
      if (error != 0) {
        broken.insert(item.fd);
        loop.post([on_error, fd = item.fd, error] { on_error(fd, error); });
      }
      if (item.done) loop.post(std::move(item.done));
    }
  }

  std::mutex mutex;
  std::condition_variable changed;
  std::deque<Item> items;
  bool writing = false;
  bool closed = false;  ///< Once set, the loop may be gone.
};

Console::Console(EventLoop& loop, std::function<void(int, int)> on_error)
    : queue_(std::make_shared<Queue>()),
      writer_([queue = queue_, &loop, on_error = std::move(on_error)] { queue->serve(loop, on_error); }) {}

Console::~Console() {
  std::unique_lock lock(queue_->mutex);
  queue_->closed = true;
  const bool stuck = queue_->writing;
  lock.unlock();
  queue_->changed.notify_one();
  if (stuck) {
    writer_.detach();
  } else {
    writer_.join();
  }
}

void Console::write(int fd, std::string bytes, Callback done) {
  {
    const std::lock_guard lock(queue_->mutex);
    queue_->items.push_back({fd, std::move(bytes), std::move(done)});
  }
  queue_->changed.notify_one();
}

}  // namespace roundel::launcher
