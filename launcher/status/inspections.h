#pragma once

#include <map>

#include "launcher/membership/events.h"
#include "proto/agent.pb.h"

namespace roundel::launcher {

/// Asks the agents about their workers' processes. Use it on the loop's thread.
class Inspections {
 public:
  struct Process {
    uint32_t pid = 0;
    std::string stacks{};  ///< Empty if it has given none.
  };
  /// Lacks the workers whose host has not answered in time.
  using Found = std::map<WorkerId, Process>;
  using OnDone = std::function<void(const Found&)>;
  /// Takes a serialised ToAgent.
  using Send = std::function<void(uint32_t host, std::string command)>;

  Inspections(EventLoop& loop, Send send) : loop_(loop), send_(std::move(send)) {}

  /// `on_done` comes once, later, and within two seconds.
  void ask(const std::vector<WorkerId>& workers, bool with_stacks, OnDone on_done);
  /// Of those of the named workers that give any.
  void log_stacks(const std::map<WorkerId, std::string>& names);
  void hear(uint32_t host, const wire::Inspection& answer);

 private:
  struct Pending {
    explicit Pending(EventLoop& loop) : deadline(loop) {}
    size_t hosts_left = 0;
    Found found;
    OnDone on_done;
    Timer deadline;
  };

  void conclude(uint64_t number);

  EventLoop& loop_;
  Send send_;
  uint64_t last_number_ = 0;
  std::map<uint64_t, Pending> pending_;
};

/// A worker's stacks under a heading, with no line feed at the end. `name` is as in "rank 2 on gpu1".
[[nodiscard]] std::string describe_stacks(const std::string& name, const Inspections::Process& process);

}  // namespace roundel::launcher
