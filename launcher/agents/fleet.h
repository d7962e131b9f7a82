#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "launcher/agents/commands.h"
#include "launcher/agents/connect/agent_link.h"
#include "launcher/agents/connect/login_queue.h"

namespace roundel::launcher {

/// The connections to the hosts' agents. It starts or dials each agent, sends the heartbeats, and passes on
/// what the agents say without interpreting it. Use it on the loop's thread.
class Fleet {
 public:
  struct Callbacks {
    std::function<void(uint32_t host)> on_connected;
    std::function<void(uint32_t host, const wire::FromAgent&)> on_message;
    /// May take the chunk's data. `done` lets the agent send one more. If null, output is dropped.
    std::function<void(wire::OutputChunk&, Callback done)> on_output{};
    std::function<void(uint32_t host, const std::string& reason)> on_lost;  ///< Should lead to release().
    std::function<void(uint32_t host)> on_done;  ///< Its output is complete, and it has been released.
    Callback on_all_gone;                        ///< Every host has been released, and its process has ended.
    std::function<void(uint32_t host)> on_gone{};  ///< The same, of one.
  };

  /// Connects to each host of the table. Failure is thrown, from here or from the loop, if a process cannot
  /// be started. Keeps the references.
  Fleet(EventLoop& loop, const HostTable& hosts, const Commands& commands, Callbacks callbacks);

  /// Starts an agent for a host that has never had one, or whose last is gone. Not from within a callback.
  void connect(uint32_t host);
  void stop_heartbeats() { next_beat_.cancel(); }

  [[nodiscard]] uint32_t size() const { return size_; }
  [[nodiscard]] bool is_all_gone() const { return open_ == 0; }

  [[nodiscard]] bool is_connected(uint32_t host) const;
  [[nodiscard]] std::vector<std::string> connected_hosts() const;

  // A command is a serialised ToAgent. Hosts that are not connected do not get it.
  void send(uint32_t host, std::string command);
  void send(uint32_t host, std::shared_ptr<const std::string> command);
  void broadcast(std::string command);

  /// Closes the connection, if it is still open. An agent then ends whatever it still runs, and exits.
  void release(uint32_t host);
  void release_all();

  /// Releases all but the first `hosts`, which are then the whole fleet. Nothing more is heard of the others.
  void keep_first(uint32_t hosts);

  /// The last that the login or the agent of a lost host printed, as plain lines. None for any other host.
  [[nodiscard]] std::vector<std::string> last_words(uint32_t host) const;

 private:
  struct Agent {
    std::shared_ptr<AgentLink> link;
    bool lost = false;
    bool released = true;
  };

  void beat();
  void hear_output(uint32_t host, wire::OutputChunk& chunk);
  void say_who_is_awaited();

  EventLoop& loop_;
  const HostTable& hosts_;
  const Commands& commands_;
  Callbacks callbacks_;
  RpcClient client_{loop_};
  LoginQueue logins_{loop_};
  std::vector<Agent> agents_;
  uint32_t size_ = 0;  ///< Agents beyond these are only waited for.
  uint32_t open_ = 0;
  Timer next_beat_{loop_};
  Timer next_reminder_{loop_};
  std::string last_reminder_;
};

}  // namespace roundel::launcher
