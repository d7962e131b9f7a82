#pragma once

#include <functional>
#include <string>

#include "control/event_loop.h"
#include "proto/agent.pb.h"

namespace roundel::agent {

/// Sends messages to the launcher in their order. Between generations every worker of the job leaves and
/// arrives at once, and the launcher pays by the message, so those reports may wait a moment to share one.
/// Anything else goes at once, and takes them along. Use it on the loop's thread.
class Batcher {
 public:
  Batcher(EventLoop& loop, std::function<void(std::string bytes)> send)
      : send_(std::move(send)), due_(loop) {}

  void set_delay(Duration delay) { delay_ = delay; }
  void send(const wire::FromAgent& message);

 private:
  void flush();

  std::function<void(std::string bytes)> send_;
  Duration delay_{0};
  wire::FromAgent waiting_;
  Timer due_;
};

}  // namespace roundel::agent
