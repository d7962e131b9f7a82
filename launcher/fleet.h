#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <string>

#include "launcher/connect/agent_link.h"
#include "launcher/options.h"
#include "launcher/output/host_output.h"

namespace roundel::launcher {

/// The agents of a job, from their start until their processes are gone. It shows their workers' output and
/// passes on all else that they say. Use it on the loop's thread.
class Fleet {
 public:
  struct Callbacks {
    std::function<void(uint32_t host)> on_connected;
    std::function<void(uint32_t host, const wire::FromAgent&)> on_message;
    std::function<void(uint32_t host, const std::string& reason)> on_lost;
    std::function<void(uint32_t host)> on_done;  ///< Its output is complete, and it has been released.
    Callback on_all_gone;                        ///< Every host has been released, and its process has ended.
  };

  /// Starts an agent for each host. Throws Failure if a process cannot be started.
  Fleet(EventLoop& loop, Console& console, const Options& options, Callbacks callbacks);

  [[nodiscard]] uint32_t size() const { return agents_.size(); }

  // An order is a serialised ToAgent. Hosts that are not connected do not get it.
  void send(uint32_t host, std::string order);
  void broadcast(std::string order);

  /// Closes the connection, if it is still open. An agent then ends whatever it still runs, and exits.
  void release(uint32_t host);
  void release_all();

  /// What ssh or the agent of each lost host printed, as indented lines.
  [[nodiscard]] std::string last_words() const;

 private:
  struct Agent {
    Agent(std::string host, Console& console) : name(std::move(host)), output(console) {}
    std::string name;
    HostOutput output;
    std::optional<AgentLink> link;
    bool lost = false;
    bool released = false;
  };

  void show(uint32_t host, const wire::OutputChunk& chunk);

  Callbacks callbacks_;
  RpcClient client_;
  std::deque<Agent> agents_;
  uint32_t gone_ = 0;
};

}  // namespace roundel::launcher
