#include "agent/process/input_pipe.h"

#include <cerrno>

#include "control/descriptors.h"

namespace roundel::agent {

InputPipe::InputPipe(EventLoop& loop, Fd write_end, Callback on_taken)
    : pipe_(std::move(write_end)), on_taken_(std::move(on_taken)) {
  make_nonblocking(pipe_.get());
  watch_.emplace(loop, pipe_.get());
}

void InputPipe::feed(std::string chunk) {
  chunks_.push_back(std::move(chunk));
  write();
}

void InputPipe::write() {
  while (!chunks_.empty()) {
    std::string& chunk = chunks_.front();
    if (!watch_ || chunk.empty()) return close();
    const ssize_t written = ::write(pipe_.get(), chunk.data(), chunk.size());
    if (written < 0 && errno != EAGAIN && errno != EINTR) return close();
    if (written > 0) chunk.erase(0, written);
    if (!chunk.empty()) return watch_->when_writable([this] { write(); });
    chunks_.pop_front();
    on_taken_();
  }
}

void InputPipe::close() {
  chunks_.clear();
  watch_.reset();
  pipe_.reset();
}

}  // namespace roundel::agent
