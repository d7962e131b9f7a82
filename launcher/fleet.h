#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "launcher/connect/agent_link.h"
#include "launcher/connect/login_queue.h"
#include "launcher/connect/route.h"

namespace roundel::launcher {

/// The agents of a list of hosts, from their start until their processes are gone. It passes on what they
/// say, and knows nothing of what they are asked to do. Use it on the loop's thread.
class Fleet {
 public:
  struct Callbacks {
    std::function<std::string(uint32_t host)> claim;  ///< The first order for a standing agent.
    std::function<void(uint32_t host)> on_connected;
    std::function<void(uint32_t host, const wire::FromAgent&)> on_message;
    /// May take the chunk's data. `done` lets the agent send one more.
    std::function<void(wire::OutputChunk&, Callback done)> on_output;
    std::function<void(uint32_t host, const std::string& reason)> on_lost;  ///< Should lead to release().
    std::function<void(uint32_t host)> on_done;  ///< Its output is complete, and it has been released.
    Callback on_all_gone;                        ///< Every host has been released, and its process has ended.
    std::function<void(uint32_t host)> on_gone{};  ///< The same, of one.
  };

  /// Starts an agent for each route. Failure is thrown, from here or from the loop, if a process cannot be
  /// started.
  Fleet(EventLoop& loop, const std::vector<Route>& routes, std::chrono::seconds start_timeout,
        Callbacks callbacks);

  /// Starts an agent for a host that has never had one, or whose last is gone. Not from within a callback.
  void connect(uint32_t host, const Route& route);

  [[nodiscard]] uint32_t size() const { return size_; }
  [[nodiscard]] bool is_all_gone() const { return open_ == 0; }

  [[nodiscard]] bool is_connected(uint32_t host) const;

  // An order is a serialised ToAgent. Hosts that are not connected do not get it.
  void send(uint32_t host, std::string order);
  void send(uint32_t host, std::shared_ptr<const std::string> order);
  void broadcast(std::string order);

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

  void hear_output(uint32_t host, wire::OutputChunk& chunk);
  void say_who_is_awaited();

  EventLoop& loop_;
  std::chrono::seconds start_timeout_;
  Callbacks callbacks_;
  RpcClient client_;
  LoginQueue logins_;
  std::vector<Agent> agents_;
  uint32_t size_ = 0;  ///< Agents beyond these are only waited for.
  uint32_t open_ = 0;
  Timer next_reminder_;
  std::string last_reminder_;
};

}  // namespace roundel::launcher
