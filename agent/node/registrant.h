#pragma once

#include <functional>
#include <map>
#include <memory>
#include <set>

#include "control/node_options.h"
#include "control/rpc.h"
#include "proto/agent.pb.h"

namespace roundel::agent {

/// Between a node's Registrations, and the silence after which either end gives the connection up.
inline constexpr Duration kRegistrationInterval{2'000};
inline constexpr Duration kRegistrationSilence{15'000};

/// Keeps a node registered with the master. It dials until it is admitted, so nodes and their names may come
/// up in any order, and it logs what it waits for. Use it on the loop's thread.
class Registrant {
 public:
  struct Callbacks {
    std::function<wire::Registration()> describe;
    std::function<void(const std::string& name)> on_admitted;  ///< Again and again, while that holds.
    /// The master has admitted this node, and is gone. Returns whether to look for another.
    std::function<bool()> on_lost;
    /// The job is over, or this node cannot be part of it. Nothing follows.
    std::function<void(int status, const std::string& reason)> on_over;
  };

  /// Keeps the references.
  Registrant(EventLoop& loop, const NodeRendezvous& rendezvous, const Key& key, Callbacks callbacks);

  /// "the master at gpu1:29500 (nothing listens there)".
  [[nodiscard]] std::string awaited() const;

  /// No callback follows.
  void stop();
  [[nodiscard]] bool is_stopped() const { return !stream_ && !next_.pending(); }

 private:
  [[nodiscard]] const std::string& address() const;
  void dial();
  void repeat();
  void hear(const std::string& bytes);
  void lose();
  void try_again(std::string hindrance);
  void end(int status, const std::string& reason);

  const NodeRendezvous& rendezvous_;
  const Key& key_;
  Callbacks callbacks_;
  Time begun_ = steady_now();
  size_t attempts_ = 0;
  Duration pause_;
  bool is_admitted_ = false;
  std::map<std::string, std::string> hindrances_;  ///< By address.
  std::set<std::string> told_;
  Timer next_;
  Timer silence_;
  RpcClient client_;
  std::unique_ptr<Stream> stream_;
};

}  // namespace roundel::agent
