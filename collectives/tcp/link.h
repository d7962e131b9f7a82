#pragma once

#include <sys/uio.h>

#include <array>
#include <chrono>
#include <cstddef>
#include <span>

#include "collectives/wait/alarm.h"
#include "collectives/wait/backoff.h"
#include "common/parent_only_fd.h"

namespace roundel::collectives::tcp {

/// A connection to one rank. Never blocks; throws Interrupted once it is broken. One thread at a time.
class Link {
 public:
  Link(Fd socket, int peer, std::chrono::milliseconds timeout);

  /// Each returns how many bytes it moved, which may be none.
  [[nodiscard]] size_t send(const std::byte* data, size_t bytes);
  [[nodiscard]] size_t send(std::span<iovec> pieces);
  [[nodiscard]] size_t receive(std::byte* data, size_t bytes);

  /// Whether bytes are at hand that the socket no longer reports.
  [[nodiscard]] bool has_read_ahead() const { return ahead_begin_ != ahead_end_; }

  /// Throws Interrupted if what was sent has gone unacknowledged for the timeout.
  void check_path() const;

  /// The peer reads what was sent, and then the end of the stream. Nothing more is received.
  void close();

  [[nodiscard]] int fd() const { return socket_.get(); }
  [[nodiscard]] int peer() const { return peer_; }

 private:
  [[nodiscard]] size_t read_socket(std::byte* data, size_t bytes);

  ParentOnlyFd socket_;
  int peer_;
  std::chrono::milliseconds timeout_;
  /// A short message's head and payload arrive in one system call.
  std::array<std::byte, 4096> ahead_{};
  size_t ahead_begin_ = 0;
  size_t ahead_end_ = 0;
};

/// Paces a loop that moves bytes over links.
class LinkWaiter {
 public:
  struct Interest {
    Link* link;
    bool sending;
    bool receiving;
  };

  LinkWaiter(const Alarm& alarm, bool crowded) : alarm_(alarm), backoff_(crowded) {}

  /// Call after each pass of the loop. After one that moved nothing, waits a moment or until a link is ready.
  void after_pass(bool moved, std::span<const Interest> interests);

 private:
  void sleep(std::span<const Interest> interests);

  const Alarm& alarm_;
  Backoff backoff_;
  int silent_seconds_ = 0;
};

}  // namespace roundel::collectives::tcp
