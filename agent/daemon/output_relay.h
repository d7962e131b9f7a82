#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <string>

#include "control/event_loop.h"

namespace roundel::agent {

/// Carries a job's chunks of output from its agent to whichever launcher it has. A slow launcher holds the
/// workers back, but one that is away does not: the newest output is kept for the next. Does no I/O.
class OutputRelay {
 public:
  static constexpr size_t kKeptBytes = size_t{1} << 20;

  using Send = std::function<void(std::string chunk)>;

  /// `acknowledge` lets the job's agent send so many more.
  explicit OutputRelay(std::function<void(uint32_t chunks)> acknowledge)
      : acknowledge_(std::move(acknowledge)) {}

  void set_window(uint32_t chunks) { window_ = chunks; }

  /// If `awaits_copy`, it is not acknowledged before a call of copied().
  void take(std::string chunk, bool awaits_copy);
  void copied();

  /// With a new launcher, which owes nothing.
  void connect(Send send);
  void set_away(bool is_away);
  void acknowledged(uint32_t chunks);

  /// The bytes that were dropped since the last call.
  [[nodiscard]] size_t take_loss();

 private:
  void pump();

  std::function<void(uint32_t)> acknowledge_;
  Send send_;
  bool is_away_ = true;
  uint32_t window_ = 1;
  uint32_t unacknowledged_ = 0;
  std::deque<std::string> queue_;
  size_t queued_bytes_ = 0;
  size_t lost_bytes_ = 0;

  // Counts of chunks since the start.
  uint64_t taken_ = 0;
  uint64_t copied_ = 0;
  uint64_t released_ = 0;
};

}  // namespace roundel::agent
