#include "agent/batcher.h"

namespace roundel::agent {

void Batcher::send(const wire::FromAgent& message) {
  const wire::Leave::Cause cause = message.left().cause();
  const bool is_routine =
      message.has_arrived() ||
      (message.has_left() && (cause == wire::Leave::CHOICE || cause == wire::Leave::CONSEQUENCE));
  if (!is_routine || delay_ == Duration(0)) {
    flush();
    return send_(message.SerializeAsString());
  }
  *waiting_.mutable_batch()->add_messages() = message;
  if (!due_.pending()) due_.start(delay_, [this] { flush(); });
}

void Batcher::flush() {
  if (!waiting_.has_batch()) return;
  due_.cancel();
  send_(waiting_.SerializeAsString());
  waiting_.Clear();
}

}  // namespace roundel::agent
