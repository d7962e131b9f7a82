#include "agent/daemon/caller.h"

#include <utility>

#include "control/protocol.h"

namespace roundel::agent {
namespace {

constexpr Duration kTimeToClaim{10'000};
// Closing a call at once could overtake the last message.
constexpr Duration kTimeToRead{5'000};

}  // namespace

Caller::Caller(EventLoop& loop, std::function<void(const wire::Claim&)> on_claim, Callback on_over)
    : on_claim_(std::move(on_claim)), on_over_(std::move(on_over)), deadline_(loop) {
  deadline_.start(kTimeToClaim, on_over_);
}

void Caller::attach(std::string_view method, std::unique_ptr<Stream> stream) {
  std::unique_ptr<Stream>& place = method == kControlMethod ? control_ : output_;
  if (place) return;
  place = std::move(stream);
  if (!control_ || !output_) return;
  control_->receive([this](const std::string& bytes) { hear(bytes); }, [this] { lose(); });
  // The end of the other call counts, since that comes after its last command.
  output_->receive(
      [this](const std::string& bytes) {
        wire::OutputAck ack;
        if (listener_.on_acknowledged && ack.ParseFromString(bytes)) listener_.on_acknowledged(ack.chunks());
      },
      [] {});
}

void Caller::listen(Listener listener) {
  listener_ = std::move(listener);
  deadline_.cancel();
}

void Caller::reject(const std::string& reason, wire::Rejection::Kind kind) {
  wire::FromAgent message;
  message.mutable_rejection()->set_reason(reason);
  message.mutable_rejection()->set_kind(kind);
  send(message.SerializeAsString());
  close_after(kTimeToRead);
}

void Caller::hear(const std::string& bytes) {
  wire::ToAgent command;
  if (!command.ParseFromString(bytes)) return lose();
  if (on_claim_) return command.has_claim() ? std::exchange(on_claim_, nullptr)(command.claim()) : lose();
  // A copy, since it may replace the listener.
  if (const auto on_command = listener_.on_command) on_command(command, bytes);
}

void Caller::lose() {
  const Callback on_gone = listener_.on_gone;
  close();
  if (on_gone) on_gone();
}

void Caller::close_after(Duration delay) {
  on_claim_ = nullptr;
  listener_ = {};
  deadline_.start(delay, on_over_);
}

}  // namespace roundel::agent
