#include "agent/daemon/output_relay.h"

#include <algorithm>
#include <utility>

namespace roundel::agent {

void OutputRelay::take(std::string chunk, bool awaits_copy) {
  ++taken_;
  if (!awaits_copy) ++copied_;
  queued_bytes_ += chunk.size();
  queue_.push_back(std::move(chunk));
  pump();
}

void OutputRelay::copied() {
  ++copied_;
  pump();
}

void OutputRelay::connect(Send send) {
  send_ = std::move(send);
  unacknowledged_ = 0;
  set_away(false);
}

void OutputRelay::set_away(bool is_away) {
  is_away_ = is_away;
  pump();
}

void OutputRelay::acknowledged(uint32_t chunks) {
  unacknowledged_ -= std::min(chunks, unacknowledged_);
  pump();
}

size_t OutputRelay::take_loss() { return std::exchange(lost_bytes_, 0); }

void OutputRelay::pump() {
  while (!queue_.empty() && (is_away_ ? queued_bytes_ > kKeptBytes : unacknowledged_ < window_)) {
    queued_bytes_ -= queue_.front().size();
    if (is_away_) {
      lost_bytes_ += queue_.front().size();
    } else {
      ++unacknowledged_;
      send_(std::move(queue_.front()));
    }
    queue_.pop_front();
  }
  const uint64_t done = std::min<uint64_t>(copied_, taken_ - (is_away_ ? 0 : queue_.size()));
  if (done > released_) acknowledge_(done - std::exchange(released_, done));
}

}  // namespace roundel::agent
