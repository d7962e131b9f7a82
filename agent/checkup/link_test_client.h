#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "agent/net/dial.h"

namespace roundel::agent {

/// Measures one TCP link for `roundel doctor`: its latency with round trips of a byte, then its bandwidth.
/// The other host runs a LinkTestServer. The callback comes once, within 10 s, and never from the
/// constructor.
class LinkTestClient {
 public:
  struct Reading {
    double round_trip_seconds = 0;  ///< The median. 0 if a fault came first, like the next.
    double bytes_per_second = 0;
    std::string fault;  ///< Names both hosts, and a fix.
  };
  using OnDone = std::function<void(const Reading&)>;

  LinkTestClient(EventLoop& loop, const Identity& self, const Contact& target, OnDone on_done);

 private:
  void connected(Dial::Result result);
  void ping();
  void hear_echo();
  void begin_flood();
  void flood();
  void open_window();
  void close_window();
  [[nodiscard]] uint64_t delivered() const;
  void time_out();
  void broke(const std::string& why);
  void finish(std::string fault);

  EventLoop& loop_;
  std::string link_;  ///< "the link from a to b", for messages.
  OnDone on_done_;
  std::optional<Dial> dial_;
  Fd socket_;
  std::optional<Watch> watch_;
  Timer next_step_;
  Timer deadline_;
  Time began_;  ///< Of the pings, and later of the window in which the flood is measured.
  Time pinged_;
  std::vector<double> round_trips_;
  std::string filler_;  ///< Empty until the flood begins.
  uint64_t sent_ = 0;
  uint64_t delivered_before_window_ = 0;
  Reading reading_;
};

}  // namespace roundel::agent
