#include "agent/process/output_pump.h"

#include <algorithm>

#include "control/descriptors.h"

namespace roundel::agent {

OutputPump::OutputPump(EventLoop& loop, uint32_t window, OnChunk on_chunk)
    : loop_(loop), window_(window), on_chunk_(std::move(on_chunk)) {}

Fd OutputPump::open(uint32_t rank, bool is_stderr) {
  Pipe pipe = make_pipe();
  make_nonblocking(pipe.read.get());
  const auto source = sources_.emplace(sources_.end(), loop_, std::move(pipe.read));
  source->rank = rank;
  source->is_stderr = is_stderr;
  await(source);
  return std::move(pipe.write);
}

void OutputPump::acknowledge(uint32_t chunks) {
  unacknowledged_ -= std::min(chunks, unacknowledged_);
  pump();
}

void OutputPump::discard() {
  discarding_ = true;
  on_drained_ = nullptr;
  acknowledge(unacknowledged_);
}

void OutputPump::drain(Callback done) {
  on_drained_ = std::move(done);
  for (auto source = sources_.begin(); source != sources_.end(); ++source) enqueue(source);
  pump();
}

void OutputPump::enqueue(Handle source) {
  source->watch.pause();
  if (!std::exchange(source->queued, true)) ready_.push_back(source);
}

void OutputPump::await(Handle source) {
  source->watch.while_readable([this, source] {
    enqueue(source);
    pump();
  });
}

void OutputPump::pump() {
  while (!ready_.empty() && unacknowledged_ < window_) {
    const Handle source = ready_.front();
    ready_.pop_front();
    source->queued = false;
    std::string data;
    // A process outside the job may hold the pipe open, so a drain takes an empty pipe for a closed one.
    const bool closed = !read_some(source->pipe.get(), data) || (on_drained_ && data.empty());
    if (!discarding_ && (closed || !data.empty())) {
      ++unacknowledged_;
      on_chunk_(source->rank, source->is_stderr, std::move(data));
    }
    if (closed) {
      sources_.erase(source);
    } else if (on_drained_) {
      enqueue(source);
    } else {
      await(source);
    }
  }
  if (on_drained_ && sources_.empty()) std::exchange(on_drained_, nullptr)();
}

}  // namespace roundel::agent
