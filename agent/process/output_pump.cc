#include "agent/process/output_pump.h"

#include <fcntl.h>

#include <algorithm>

#include "control/descriptors.h"

namespace roundel::agent {
namespace {

// What a new pipe holds, and what one read_some() takes.
constexpr size_t kPipeBytes = 64 << 10;
// A user whose pipes are too large in total gets tiny ones from then on.
constexpr int kMaxWidenedPipes = 16;

}  // namespace

OutputPump::OutputPump(EventLoop& loop, uint32_t window, size_t chunk_bytes, OnChunk on_chunk)
    : loop_(loop), window_(window), chunk_bytes_(chunk_bytes), on_chunk_(std::move(on_chunk)) {}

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

// Returns false at end of file. A flood goes in large chunks, since each message costs several thread
// switches.
bool OutputPump::read_chunk(Source& source, std::string& data) {
  const int pipe = source.pipe.get();
  if (!read_some(pipe, data)) return false;
  if (data.size() < kPipeBytes || chunk_bytes_ <= kPipeBytes) return true;
  if (!std::exchange(source.widened, true) && widened_pipes_++ < kMaxWidenedPipes) {
    ::fcntl(pipe, F_SETPIPE_SZ, static_cast<int>(chunk_bytes_));
  }
  data.reserve(chunk_bytes_);
  for (size_t full = kPipeBytes; data.size() == full && full < chunk_bytes_; full += kPipeBytes)
    read_some(pipe, data);
  return true;
}

void OutputPump::pump() {
  while (!ready_.empty() && unacknowledged_ < window_) {
    const Handle source = ready_.front();
    ready_.pop_front();
    source->queued = false;
    std::string data;
    // A process outside the job may hold the pipe open, so a drain takes an empty pipe for a closed one.
    const bool closed = !read_chunk(*source, data) || (on_drained_ && data.empty());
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
