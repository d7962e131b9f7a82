#pragma once

#include <atomic>
#include <mutex>
#include <stdexcept>
#include <string>
#include <vector>

#include "collectives/wait/futex.h"
#include "common/fd.h"

namespace roundel::collectives {

/// Thrown by a wait that can no longer end. The group that threw it is of no further use.
class Interrupted : public std::runtime_error {
 public:
  static constexpr int kNoPeer = -1;

  Interrupted() : Interrupted(kNoPeer, "the alarm was raised") {}
  Interrupted(int peer, const std::string& what) : std::runtime_error(what), peer_(peer) {}

  /// The rank that was waited for.
  [[nodiscard]] int peer() const { return peer_; }

 private:
  int peer_;
};

/// The flags that every wait watches. Any thread may call anything.
class Alarm {
 public:
  /// Wakes a futex at every change, for as long as it lives.
  class Subscription {
   public:
    Subscription(Alarm& alarm, Futex& futex);
    Subscription(const Subscription&) = delete;
    Subscription& operator=(const Subscription&) = delete;
    ~Subscription();

   private:
    Alarm& alarm_;
    Futex& futex_;
  };

  explicit Alarm(int ranks);

  /// Ends every wait, now and later.
  void raise();
  [[nodiscard]] bool raised() const { return raised_.load(); }
  void throw_if_raised() const {
    if (raised()) throw Interrupted();
  }
  /// Readable once raised.
  [[nodiscard]] int fd() const { return event_.get(); }

  /// Ends the waits for something that `rank` has not already provided.
  void mark_departed(int rank);
  [[nodiscard]] bool departed(int rank) const { return departed_[rank].load(); }

 private:
  void wake_all();

  std::atomic<bool> raised_ = false;
  std::vector<std::atomic<bool>> departed_;
  Fd event_;
  std::mutex mutex_;
  std::vector<Futex*> futexes_;
};

}  // namespace roundel::collectives
