#include "launcher/agents/connect/login_queue.h"

#include <utility>

namespace roundel::launcher {

LoginQueue::Ticket::Ticket(LoginQueue& queue, Callback on_turn)
    : queue_(queue),
      on_turn_(std::move(on_turn)),
      position_(queue.waiting_.insert(queue.waiting_.end(), this)) {
  queue_.admit_soon();
}

LoginQueue::Ticket::~Ticket() {
  if (on_turn_) {
    queue_.waiting_.erase(position_);
  } else {
    --queue_.admitted_;
    queue_.admit_soon();
  }
}

// Not at once: when a job is given up, each ticket that is freed would start the next login.
void LoginQueue::admit_soon() {
  if (next_round_.pending()) return;
  next_round_.start(Duration(0), [this] {
    while (admitted_ < kMaxLogins && !waiting_.empty()) {
      Ticket* next = waiting_.front();
      waiting_.pop_front();
      ++admitted_;
      std::exchange(next->on_turn_, nullptr)();
    }
  });
}

}  // namespace roundel::launcher
