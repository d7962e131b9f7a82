#include "launcher/output/console.h"

#include <sys/stat.h>

#include <condition_variable>
#include <cstdlib>
#include <deque>
#include <mutex>
#include <set>

#include "common/concat.h"
#include "control/descriptors.h"
#include "launcher/output/line_tagger.h"

namespace roundel::launcher {
namespace {

constexpr size_t kPortionBytes = 128 << 10;

bool are_one_file(int a, int b) {
  struct stat first {};
  struct stat second {};
  return ::fstat(a, &first) == 0 && ::fstat(b, &second) == 0 && first.st_dev == second.st_dev &&
         first.st_ino == second.st_ino;
}

Console::Text untagged(std::string bytes) { return {std::make_shared<const std::string>(std::move(bytes))}; }

/// Returns 0 or an errno value. `portion` is scratch space.
int write_text(int fd, const Console::Text& text, std::string& portion) {
  LineTagger tagger(text.tag, std::string_view(*text.bytes).substr(text.begin), text.continues);
  while (tagger.next(portion, kPortionBytes)) {
    if (const int error = write_all(fd, portion)) return error;
  }
  return 0;
}

}  // namespace

struct Console::Queue {
  struct Item {
    int fd = -1;
    Text text;
    Callback done;
  };

  void serve(EventLoop& loop, const std::function<void(int, int)>& on_error) {
    std::set<int> broken;
    std::string portion;
    std::unique_lock lock(mutex);
    while (true) {
      changed.wait(lock, [this] { return closed || !items.empty(); });
      if (closed) return;
      Item item = std::move(items.front());
      items.pop_front();
      writing = true;
      lock.unlock();
      const int error = broken.contains(item.fd) ? 0 : write_text(item.fd, item.text, portion);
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
    : one_screen_(are_one_file(STDOUT_FILENO, STDERR_FILENO)),
      queue_(std::make_shared<Queue>()),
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

void Console::write(int fd, Text text, Callback done) {
  if (fd <= STDERR_FILENO && text.begin < text.bytes->size()) {
    Screen& screen = screens_[screen_of(fd)];
    if (screen.line_break != 0 && !text.continues) enqueue(fd, untagged({screen.line_break}), nullptr);
    screen = {text.author, text.line_break};
  }
  enqueue(fd, std::move(text), std::move(done));
}

void Console::write(int fd, std::string lines, Callback done) {
  write(fd, untagged(std::move(lines)), std::move(done));
}

bool Console::idle() const {
  const std::lock_guard lock(queue_->mutex);
  return queue_->items.empty() && !queue_->writing;
}

size_t Console::screen_of(int fd) const { return fd == STDERR_FILENO && !one_screen_ ? 1 : 0; }

void Console::enqueue(int fd, Text text, Callback done) {
  {
    const std::lock_guard lock(queue_->mutex);
    queue_->items.push_back({fd, std::move(text), std::move(done)});
  }
  queue_->changed.notify_one();
}

std::string alarming(int fd, std::string_view text) {
  const char* terminal = std::getenv("TERM");
  const char* refusal = std::getenv("NO_COLOR");
  const bool colour = ::isatty(fd) != 0 && (terminal == nullptr || std::string_view(terminal) != "dumb") &&
                      (refusal == nullptr || *refusal == '\0');
  return colour ? concat("\033[1;31m", text, "\033[0m") : std::string(text);
}

}  // namespace roundel::launcher
