#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "agent/net/data_listener.h"
#include "agent/net/dial.h"

namespace roundel::agent {

/// Makes TCP connections between this host's ranks and those of other hosts. Use it on the loop's thread.
///
/// A socket is handed over non-blocking, with TCP_NODELAY set, and no copy is kept.
class Links {
 public:
  /// Gets a socket, or else an error.
  using OnLink = std::function<void(Fd socket, const std::string& error)>;

  Links(EventLoop& loop, Identity self, Network network, PortRange ports = {});

  [[nodiscard]] uint16_t port() const { return listener_.port(); }

  /// Drops all that belongs to earlier generations.
  void begin(Generation generation);

  /// Connects our `rank` with `peer`, which runs on `host`. The lower rank's side dials; the other waits for
  /// it.
  void request(uint32_t rank, uint32_t peer, const Contact& host, const std::string& label, OnLink on_link);

  /// Our `rank` has left the generation: drops its requests, and closes connections meant for it.
  void abandon(uint32_t rank);

 private:
  struct Outgoing {
    uint32_t rank = 0;
    std::optional<Dial> dial;
  };

  void dial(const LinkName& link, Contact host, OnLink on_link);
  void arrive(const LinkName& link, Fd socket);

  EventLoop& loop_;
  Identity self_;
  Generation generation_;
  std::list<Outgoing> outgoing_;
  std::multimap<LinkName, OnLink> awaited_;  ///< Asked for here, and not dialled yet.
  std::multimap<LinkName, Fd> arrived_;  ///< The reverse. May be of a generation that is still to begin here.
  std::set<uint32_t> abandoned_;
  std::map<std::string, std::string> last_good_address_;  ///< By host.
  DataListener listener_;
};

}  // namespace roundel::agent
