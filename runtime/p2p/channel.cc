#include "runtime/p2p/channel.h"

#include <utility>

namespace roundel::runtime {
namespace {

// So long that a turn's fixed cost vanishes, and so short that other channels and threads get theirs.
constexpr size_t kBytesPerTurn = size_t{256} << 10;

}  // namespace

void Channel::queue(const Message& message, const std::byte* payload, Operation* operation) {
  std::string head(reinterpret_cast<const char*>(&message), sizeof message);
  std::span<const std::byte> bulk(payload, message.payload_bytes);
  if (message.kind != Message::Kind::kData && !bulk.empty()) {
    head.append(reinterpret_cast<const char*>(payload), bulk.size());
    bulk = {};
  }
  Outgoing& queued = outgoing_.emplace_back(Outgoing{message, std::move(head), {}, bulk, operation});
  queued.rest = std::as_bytes(std::span(queued.head));
}

size_t Channel::send(Handler& handler) {
  if (outgoing_.empty()) return 0;
  Outgoing& first = outgoing_.front();
  const size_t sent = streams_.send(rank_, first.rest.data(), std::min(first.rest.size(), kBytesPerTurn));
  has_sent_ = has_sent_ || sent != 0;
  first.rest = first.rest.subspan(sent);
  if (first.rest.empty()) first.rest = std::exchange(first.bulk, {});
  if (!first.rest.empty()) return sent;
  const Outgoing done = std::move(first);
  outgoing_.pop_front();
  if (done.operation != nullptr) handler.on_sent(done.message, *done.operation);
  return sent;
}

size_t Channel::receive(Handler& handler) {
  size_t got = 0;
  if (arrived_ < sizeof arriving_) {
    got = streams_.receive(rank_, reinterpret_cast<std::byte*>(&arriving_) + arrived_,
                           sizeof arriving_ - arrived_);
    if ((arrived_ += got) < sizeof arriving_) return got;
    const bool is_bulk = arriving_.kind == Message::Kind::kData;
    offered_.resize(is_bulk ? 0 : arriving_.payload_bytes);
    destination_ =
        is_bulk ? handler.destination(rank_, arriving_) : reinterpret_cast<std::byte*>(offered_.data());
  }
  const size_t at = arrived_ - sizeof arriving_;
  const size_t more =
      streams_.receive(rank_, destination_ + at, std::min(arriving_.payload_bytes - at, kBytesPerTurn));
  arrived_ += more;
  if (at + more == arriving_.payload_bytes) {
    arrived_ = 0;
    handler.on_received(rank_, arriving_, std::exchange(offered_, {}));
  }
  return got + more;
}

// It stops when the last user has finished, since what follows may be the end of a peer that is done too.
bool Channel::advance(Handler& handler) {
  const bool had_users = users != 0;
  size_t total = 0;
  for (size_t moved = 1; moved != 0 && total < kBytesPerTurn && (users != 0 || !had_users); total += moved) {
    moved = send(handler);
    if (moved == 0 || !outgoing_.empty()) moved += receive(handler);
  }
  return total != 0;
}

}  // namespace roundel::runtime
