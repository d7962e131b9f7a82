#pragma once

#include <optional>
#include <string>

#include "common/fd.h"
#include "control/event_loop.h"

namespace roundel::agent {

/// The far end of a LinkTestClient, on a connection that has passed its handshake. Use it on the loop's
/// thread.
class LinkTestServer {
 public:
  static constexpr char kPing = 'p';   ///< Is sent back.
  static constexpr char kFlood = 'f';  ///< All that follows is read and dropped.

  LinkTestServer(EventLoop& loop, Fd socket);

  /// Whether the connection has ended.
  [[nodiscard]] bool finished() const { return !socket_; }

 private:
  void hear();

  Fd socket_;
  std::optional<Watch> watch_;
  std::string buffer_;  ///< One byte long until the flood begins.
};

}  // namespace roundel::agent
