#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>

#include "common/fd.h"
#include "control/event_loop.h"

namespace roundel::bench {

/// One child process that plays many agents, each at the far end of a Unix socket. It speaks just enough
/// HTTP/2 for the launcher's calls, and counts what it is sent. Make it before any thread is started.
class StandInAgents {
 public:
  StandInAgents(uint32_t hosts, uint32_t slots);
  StandInAgents(const StandInAgents&) = delete;
  StandInAgents& operator=(const StandInAgents&) = delete;
  ~StandInAgents();

  [[nodiscard]] Fd connect() const;

  /// Every worker leaves that generation, unless it is 0, and arrives for the next. `in_batches`: a host says
  /// each of these in one message for all of its workers.
  void rejoin(uint64_t generation, bool in_batches) const;

  /// Runs the loop until every agent has its call, and all together have got so many bytes of gRPC messages.
  void await_bytes(EventLoop& loop, uint64_t bytes) const;

 private:
  std::string address_;
  Fd control_;
  pid_t child_ = 0;
};

}  // namespace roundel::bench
