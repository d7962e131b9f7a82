#pragma once

#include <functional>
#include <list>
#include <optional>
#include <string>
#include <vector>

#include "agent/net/addresses.h"
#include "agent/net/handshake.h"
#include "control/event_loop.h"

namespace roundel::agent {

/// It leaves time for lost SYNs, the last of which is sent again after 15 s.
inline constexpr Duration kLongestLinkTimeout{20'000};

/// This host, as it presents itself to other agents.
struct Identity {
  std::string name;
  std::string job_token;
  Duration link_timeout = kLongestLinkTimeout;  ///< For making a link.
};

/// One effort to reach another host's agent, at whichever of its addresses it proves itself. Use it on the
/// loop's thread. The callback comes once, never from the constructor, and may destroy the Dial.
class Dial {
 public:
  /// Why a dial has failed, if another may do better.
  enum class Setback {
    kNone,
    kDeferred,  ///< The target has proved itself, and has no room for the link yet.
    kCrowded,   ///< This host had no descriptor, or the target hung up, as a full listener does.
  };

  struct Result {
    std::vector<std::string> proven;  ///< In the contact's order.
    Fd socket;                        ///< For a link: past its handshake.
    std::string error;                ///< If nothing was proven: names source, target, port and each failure.
    Setback setback = Setback::kNone;
  };
  using OnDone = std::function<void(Result)>;

  /// With a `link`, makes that connection: the first address gets a head start, and the first to answer wins.
  /// Without one it is a probe, which tries all addresses at once and reports each that answers promptly.
  Dial(EventLoop& loop, Identity self, Contact target, std::optional<LinkName> link, OnDone on_done);

  /// From now, in place of the usual one.
  void set_timeout(Duration timeout) {
    deadline_.start(timeout, [this] { finish(); });
  }

 private:
  struct Attempt {
    Attempt(std::string to, DiallerHandshake opening)
        : address(std::move(to)), handshake(std::move(opening)) {}
    std::string address;
    DiallerHandshake handshake;
    Fd socket;
    std::optional<Watch> watch;
    std::string received;
    bool proven = false;
    std::string error;
  };

  void attempt_up_to(size_t count);
  void greet(Attempt& attempt);
  void hear(Attempt& attempt);
  void await_verdict(Attempt& attempt);
  void settle(Attempt& attempt, std::string error);
  void review();
  void finish(Fd socket = {});

  EventLoop& loop_;
  Identity self_;
  Contact target_;
  std::optional<LinkName> link_;
  OnDone on_done_;
  std::list<Attempt> attempts_;
  Setback setback_ = Setback::kNone;
  bool lacks_descriptors_ = false;
  Timer next_step_;
  Timer deadline_;
};

}  // namespace roundel::agent
