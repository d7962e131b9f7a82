#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "agent/workers/connection.h"
#include "control/acceptor.h"

namespace roundel::wire {
class Join;
}  // namespace roundel::wire

namespace roundel::agent {

/// The socket at which workers call. It passes on connections of our own user that open with a valid Join,
/// and refuses the rest. Use it on the loop's thread.
class FrontDoor {
 public:
  using OnJoin =
      std::function<void(uint32_t slot, const wire::Join& join, std::shared_ptr<Connection> connection)>;

  FrontDoor(EventLoop& loop, OnJoin on_join);

  /// Makes a new key for the slot. Returns the variables with which its worker finds and opens this door.
  [[nodiscard]] std::vector<std::string> invite(uint32_t slot);

  /// Sends a Refusal and closes the connection.
  static void refuse(Connection& connection, const std::string& reason, bool dismissed = false);

 private:
  void admit(Fd socket);
  void check(uint64_t id, const std::string& first_message);

  EventLoop& loop_;
  OnJoin on_join_;
  std::string name_;
  std::map<uint32_t, std::string> keys_;                     ///< By slot.
  std::map<uint64_t, std::shared_ptr<Connection>> callers_;  ///< Yet to send Join; oldest first.
  uint64_t next_id_ = 0;
  Acceptor acceptor_;
};

}  // namespace roundel::agent
