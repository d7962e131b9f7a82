#include "launcher/output/input_relay.h"

#include <poll.h>

#include <condition_variable>
#include <csignal>
#include <mutex>
#include <thread>

#include "control/descriptors.h"

namespace roundel::launcher {
namespace {

// In chunks of up to 64 KiB. They share a stream with the heartbeats.
constexpr int kWindow = 4;
constexpr Duration kBackgroundPause{200};

/// Waits for some input. Returns none at its end.
std::string read_input() {
  std::string chunk;
  while (chunk.empty()) {
    pollfd readable{.fd = STDIN_FILENO, .events = POLLIN};
    ::poll(&readable, 1, -1);
    errno = 0;
    if (read_some(STDIN_FILENO, chunk)) continue;
    const bool in_background = errno == EIO && ::tcgetpgrp(STDIN_FILENO) > 0;
    if (!in_background) break;
    std::this_thread::sleep_for(kBackgroundPause);
  }
  return chunk;
}

}  // namespace

struct InputRelay::Reader : std::enable_shared_from_this<Reader> {
  void run(EventLoop& loop) {
    // A job in the background would otherwise be suspended for reading the terminal. Now the read fails.
    sigset_t terminal_read;
    ::sigemptyset(&terminal_read);
    ::sigaddset(&terminal_read, SIGTTIN);
    ::pthread_sigmask(SIG_BLOCK, &terminal_read, nullptr);
    for (bool more = true; more;) {
      std::string chunk = read_input();
      more = !chunk.empty();
      std::unique_lock lock(mutex);
      if (closed) return;
      loop.post([self = shared_from_this(), chunk = std::move(chunk)] {
        if (!self->closed) self->on_chunk(chunk);
      });
      --credit;
      changed.wait(lock, [this] { return closed || credit > 0; });
      if (closed) return;
    }
  }

  std::function<void(const std::string&)> on_chunk;
  std::mutex mutex;
  std::condition_variable changed;
  int credit = kWindow;
  bool closed = false;  ///< Set on the loop's thread. From then on the loop may be gone.
};

InputRelay::InputRelay(EventLoop& loop, std::function<void(const std::string&)> on_chunk)
    : reader_(std::make_shared<Reader>()) {
  reader_->on_chunk = std::move(on_chunk);
  std::thread([reader = reader_, &loop] { reader->run(loop); }).detach();
}

InputRelay::~InputRelay() {
  const std::lock_guard lock(reader_->mutex);
  reader_->closed = true;
  reader_->changed.notify_one();
}

void InputRelay::acknowledge() {
  const std::lock_guard lock(reader_->mutex);
  ++reader_->credit;
  reader_->changed.notify_one();
}

}  // namespace roundel::launcher
