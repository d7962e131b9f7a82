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
#include "agent/net/formation_server.h"
#include "control/descriptors.h"

namespace roundel::agent {

/// Makes TCP connections between this host's ranks and those of other hosts. Use it on the loop's thread.
///
/// A socket is handed over non-blocking, with TCP_NODELAY set, and no copy is kept. The workers together may
/// have more links than the agent may have descriptors: dials take turns, and when too many links have come
/// that no worker has asked for yet, their diallers must try again.
class Links {
 public:
  /// Gets a socket, or else an error.
  using OnLink = std::function<void(Fd socket, const std::string& error)>;

  Links(EventLoop& loop, Identity self, Network network, PortRange ports = {},
        size_t descriptors = descriptor_limit());

  [[nodiscard]] uint16_t port() const { return listener_.port(); }

  /// It shares that port.
  [[nodiscard]] FormationServer& formations() { return formations_; }

  /// Drops all that belongs to earlier generations.
  void begin(Generation generation);

  /// Connects our `rank` with `peer`, which runs on `host`. The lower rank's side dials; the other waits for
  /// it.
  void request(uint32_t rank, uint32_t peer, const Contact& host, const std::string& label, OnLink on_link);

  /// Our `rank` has left the generation: drops its requests, and closes connections meant for it.
  void abandon(uint32_t rank);

 private:
  struct Outgoing {
    Outgoing(LinkName name, Contact to, OnLink then)
        : link(std::move(name)), host(std::move(to)), on_link(std::move(then)) {}
    LinkName link;
    Contact host;
    OnLink on_link;
    std::optional<Dial> dial;
    std::optional<Timer> retry;
    Duration pause{0};
    std::optional<Time> failing_since;
  };
  using Dials = std::list<Outgoing>;

  void start_dials();
  void dialled(Dials::iterator outgoing, Dial::Result result);
  [[nodiscard]] bool has_room(const LinkName& link) const;
  void arrive(const LinkName& link, Fd socket);

  EventLoop& loop_;
  Identity self_;
  Generation generation_;
  size_t most_dial_sockets_;
  size_t most_arrived_;
  // Each outgoing link is in one of these.
  Dials queued_;
  Dials dialling_;
  Dials pausing_;
  std::multimap<LinkName, OnLink> awaited_;  ///< Asked for here, and not dialled yet.
  std::multimap<LinkName, Fd> arrived_;  ///< The reverse. May be of a generation that is still to begin here.
  std::set<uint32_t> abandoned_;
  std::map<std::string, std::string> last_good_address_;  ///< By host.
  FormationServer formations_{loop_};
  DataListener listener_;
};

}  // namespace roundel::agent
