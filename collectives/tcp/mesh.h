#pragma once

#include <deque>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "collectives/layout.h"
#include "collectives/provider.h"
#include "collectives/tcp/link.h"

namespace roundel::collectives::tcp {

/// This rank's links within a group, and the transfers that are under way on them. On each link, those of one
/// direction run in the order in which they were begun. One thread at a time.
class Mesh {
 public:
  Mesh(const Layout& layout, std::string label, Provider& provider, const Alarm& alarm, bool crowded);

  /// Adds links to those of these members that have none. They must do the same for this rank.
  void connect(std::span<const int> members);
  [[nodiscard]] Link& link(int member) { return channels_.at(member).link; }

  /// Each counts the transfer in `unfinished` until its end. Bytes move only in flush() and wait().
  void send(int member, std::span<const std::byte> bytes, int& unfinished);
  void receive(int member, std::span<std::byte> bytes, int& unfinished);

  /// Gives the kernel what it will take of the sends that were begun since the last call.
  void flush();
  /// Keeps all transfers moving until `done()`, or until none is left. Only a socket or the alarm ends a
  /// sleep.
  template <class Done>
  void wait(Done done) {
    for (LinkWaiter waiter(alarm_, crowded_); !busy_.empty() && !done();) {
      const bool moved = progress();
      waiter.after_pass(moved, interests_);
    }
  }

  void close();

 private:
  template <class Byte>
  struct Transfer {
    std::span<Byte> rest;
    int* unfinished;
  };

  struct Channel {
    Channel(Fd socket, int peer, std::chrono::milliseconds timeout);

    Link link;
    size_t longest_write;
    std::deque<Transfer<const std::byte>> out;
    std::deque<Transfer<std::byte>> in;
    bool is_busy = false;
    bool is_unflushed = false;
  };

  [[nodiscard]] Channel& busy_channel(int member);
  /// These return whether any bytes moved.
  bool progress();
  static bool write(Channel& channel);
  static bool read(Channel& channel);

  const Layout& layout_;
  std::string label_;
  Provider& provider_;
  const Alarm& alarm_;
  bool crowded_;
  std::map<int, Channel> channels_;
  std::vector<Channel*> busy_;
  std::vector<Channel*> unflushed_;
  std::vector<LinkWaiter::Interest> interests_;
};

}  // namespace roundel::collectives::tcp
