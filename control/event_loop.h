#pragma once

#include <chrono>
#include <functional>
#include <memory>

namespace roundel {

using Callback = std::function<void()>;
using Duration = std::chrono::milliseconds;
using Time = std::chrono::steady_clock::time_point;

[[nodiscard]] inline int64_t whole_seconds(Duration time) { return time.count() / 1000; }
[[nodiscard]] inline Time steady_now() { return std::chrono::steady_clock::now(); }
[[nodiscard]] inline Duration time_since(Time then) {
  return std::chrono::duration_cast<Duration>(steady_now() - then);
}

/// Runs callbacks one at a time, on the thread that calls run(). Only its source includes Boost.Asio.
///
/// Timers and watches belong to that thread and must not outlive the loop. Destroying one cancels its
/// callbacks, and a callback may destroy the object that called it.
class EventLoop {
 public:
  EventLoop();
  ~EventLoop();

  /// Returns after stop(). An exception from a callback comes out of here.
  void run();
  void stop();

  /// Any thread may call this.
  void post(Callback callback);

 private:
  friend class Timer;
  friend class Watch;
  struct State;
  std::unique_ptr<State> state_;
};

class Timer {
 public:
  explicit Timer(EventLoop& loop);
  Timer(const Timer&) = delete;
  Timer& operator=(const Timer&) = delete;
  ~Timer();

  /// Calls once, after `delay`. Replaces a call that is still pending.
  void start(Duration delay, Callback callback);
  void cancel();
  [[nodiscard]] bool pending() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

/// Waits for a descriptor, which becomes non-blocking. The descriptor must outlive the watch.
class Watch {
 public:
  Watch(EventLoop& loop, int fd);
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;
  ~Watch();

  /// Calls again and again while there is something to read, or an end of file, until pause().
  void while_readable(Callback callback);
  void pause();

  /// Calls once.
  void when_writable(Callback callback);

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace roundel
