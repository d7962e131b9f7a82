#pragma once

#include <cstddef>
#include <list>

#include "control/event_loop.h"

namespace roundel::launcher {

/// Bounds how many logins are under way, since each costs the launcher's machine a key exchange and a jump
/// host turns crowds away. Use it on the loop's thread.
class LoginQueue {
 public:
  static constexpr size_t kMaxLogins = 32;

  /// Waits for its turn, then holds it until it is destroyed. Must not outlive the queue.
  class Ticket {
   public:
    /// `on_turn` never comes from the constructor.
    Ticket(LoginQueue& queue, Callback on_turn);
    Ticket(const Ticket&) = delete;
    Ticket& operator=(const Ticket&) = delete;
    ~Ticket();

   private:
    friend class LoginQueue;
    LoginQueue& queue_;
    Callback on_turn_;  ///< Null once the turn has come.
    std::list<Ticket*>::iterator position_;
  };

  explicit LoginQueue(EventLoop& loop) : next_round_(loop) {}

 private:
  void admit_soon();

  std::list<Ticket*> waiting_;
  size_t admitted_ = 0;
  Timer next_round_;
};

}  // namespace roundel::launcher
