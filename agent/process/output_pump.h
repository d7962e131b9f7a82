#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <list>
#include <string>

#include "common/fd.h"
#include "control/event_loop.h"

namespace roundel::agent {

/// Reads workers' pipes, in turn, while fewer than `window` chunks are unacknowledged. Beyond that the pipes
/// fill and the workers wait, so a slow reader costs no memory and loses nothing. Use it on the loop's
/// thread.
class OutputPump {
 public:
  /// Empty `data` says that the pipe has closed.
  using OnChunk = std::function<void(uint32_t rank, bool is_stderr, std::string data)>;

  OutputPump(EventLoop& loop, uint32_t window, size_t chunk_bytes, OnChunk on_chunk);

  /// Returns the end for the worker to write to.
  [[nodiscard]] Fd open(uint32_t rank, bool is_stderr);

  void acknowledge(uint32_t chunks);

  /// From now on reads and drops everything, so that workers can still clean up when nobody listens.
  void discard();

  /// Sends what the pipes hold, without waiting for more, then calls `done`.
  void drain(Callback done);

 private:
  struct Source {
    Source(EventLoop& loop, Fd read_end) : pipe(std::move(read_end)), watch(loop, pipe.get()) {}
    Fd pipe;
    Watch watch;
    uint32_t rank = 0;
    bool is_stderr = false;
    bool queued = false;
    bool widened = false;
  };
  using Handle = std::list<Source>::iterator;

  void enqueue(Handle source);
  void await(Handle source);
  void pump();
  [[nodiscard]] bool read_chunk(Source& source, std::string& data);

  EventLoop& loop_;
  uint32_t window_;
  size_t chunk_bytes_;
  int widened_pipes_ = 0;
  OnChunk on_chunk_;
  std::list<Source> sources_;
  std::deque<Handle> ready_;
  uint32_t unacknowledged_ = 0;
  bool discarding_ = false;
  Callback on_drained_;
};

}  // namespace roundel::agent
