#pragma once

#include <list>
#include <string>
#include <vector>

#include "control/query_server.h"

namespace roundel::launcher {

struct Figures {
  uint64_t workers = 0;
  uint64_t hosts = 0;
  uint64_t generation = 0;
  uint64_t commits = 0;
  uint64_t bytes = 0;
  uint64_t spares = 0;
};

/// Serves a job's figures at /metrics, in Prometheus's text format. Use it on the loop's thread.
class Metrics {
 public:
  /// Listens at "ADDRESS:PORT". Throws Failure.
  Metrics(EventLoop& loop, const std::string& address);

  void update(const Figures& figures) { figures_ = figures; }
  void note_recovery(Duration time) { recoveries_.push_back(time); }

 private:
  [[nodiscard]] std::string page() const;

  Figures figures_;
  std::vector<Duration> recoveries_;
  std::list<QueryServer> servers_;
};

}  // namespace roundel::launcher
