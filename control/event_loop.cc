#include "control/event_loop.h"

#include <utility>

#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/basic_stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>

namespace roundel {

namespace asio = boost::asio;
using Executor = asio::io_context::executor_type;
using Clock = std::chrono::steady_clock;

struct EventLoop::State {
  asio::io_context context{1};
  asio::executor_work_guard<Executor> keep_running{context.get_executor()};
};

EventLoop::EventLoop() : state_(std::make_unique<State>()) {}
EventLoop::~EventLoop() = default;

void EventLoop::run() {
  state_->context.restart();
  state_->context.run();
}

void EventLoop::stop() { state_->context.stop(); }

void EventLoop::post(Callback callback) { asio::post(state_->context, std::move(callback)); }

struct Timer::State {
  explicit State(asio::io_context& context) : timer(context) {}

  asio::basic_waitable_timer<Clock, asio::wait_traits<Clock>, Executor> timer;
  Callback callback;
  // Asio cannot take back a wait that has already expired, so each wait checks that it is the latest.
  uint64_t latest = 0;
};

Timer::Timer(EventLoop& loop) : state_(std::make_shared<State>(loop.state_->context)) {}

Timer::~Timer() {
  try {
    cancel();
  } catch (...) {  // The wait is outdated by then, so it calls nothing.
  }
}

void Timer::start(Duration delay, Callback callback) {
  state_->callback = std::move(callback);
  state_->timer.expires_after(delay);
  state_->timer.async_wait([state = state_, wait = ++state_->latest](const boost::system::error_code&) {
    if (wait == state->latest) std::exchange(state->callback, nullptr)();
  });
}

void Timer::cancel() {
  ++state_->latest;
  state_->callback = nullptr;
  state_->timer.cancel();
}

bool Timer::pending() const { return state_->callback != nullptr; }

struct Watch::State : std::enable_shared_from_this<State> {
  State(asio::io_context& context, int fd) : descriptor(context, fd) {}

  void await_readable() {
    if (awaiting_readable || !readable) return;
    awaiting_readable = true;
    descriptor.async_wait(asio::posix::descriptor_base::wait_read,
                          [self = shared_from_this()](const boost::system::error_code&) {
                            self->awaiting_readable = false;
                            // A copy, since the callback may replace itself.
                            if (const Callback callback = self->readable) callback();
                            self->await_readable();
                          });
  }

  asio::posix::basic_stream_descriptor<Executor> descriptor;
  Callback readable;
  Callback writable;
  bool awaiting_readable = false;
};

Watch::Watch(EventLoop& loop, int fd) : state_(std::make_shared<State>(loop.state_->context, fd)) {}

Watch::~Watch() {
  state_->readable = nullptr;
  state_->writable = nullptr;
  state_->descriptor.release();
}

void Watch::while_readable(Callback callback) {
  state_->readable = std::move(callback);
  state_->await_readable();
}

void Watch::pause() { state_->readable = nullptr; }

void Watch::when_writable(Callback callback) {
  if (std::exchange(state_->writable, std::move(callback))) return;
  state_->descriptor.async_wait(asio::posix::descriptor_base::wait_write,
                                [state = state_](const boost::system::error_code&) {
                                  if (state->writable) std::exchange(state->writable, nullptr)();
                                });
}

}  // namespace roundel
