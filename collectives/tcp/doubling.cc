#include "collectives/tcp/doubling.h"

#include <array>
#include <utility>

#include "collectives/kernels/reduce.h"

namespace roundel::collectives::tcp {

Doubling::Doubling(Mesh& mesh, size_t capacity) : mesh_(mesh), capacity_(capacity) {
  // Each message ends a cache line, so that its payload begins one.
  const size_t stride = kCacheLine + round_up(capacity, kCacheLine);
  std::byte* first = memory_.reserve(2 * stride) + kCacheLine - sizeof(Message);
  ours_ = new (first) Message{};
  theirs_ = new (first + stride) Message{};
}

void Doubling::run(const InlinePayload& inlined) {
  using Kind = DoublingStep::Kind;
  for (const auto& [kind, host] : mesh_.steps()) {
    transfer(mesh_.to_host(host), kind != Kind::kTakeResult, kind != Kind::kGiveResult);
    if (kind == Kind::kSwap) merge(inlined, mesh_.layout().host() < host);
    if (kind == Kind::kTakeResult) std::swap(ours_, theirs_);
  }
}

void Doubling::transfer(Link& link, bool sends, bool receives) {
  const auto* out = reinterpret_cast<const std::byte*>(ours_);
  auto* in = reinterpret_cast<std::byte*>(theirs_);
  const size_t to_send = sends ? sizeof(Message) + ours_->bytes : 0;
  size_t to_receive = receives ? sizeof(Message) : 0;
  size_t sent = 0;
  size_t received = 0;
  LinkWaiter waiter = mesh_.waiter();
  while (sent < to_send || received < to_receive) {
    const size_t before = sent + received;
    sent += link.send(out + sent, to_send - sent);
    received += link.receive(in + received, to_receive - received);
    if (received == sizeof(Message)) {
      if (theirs_->bytes > capacity_) throw Interrupted(link.peer(), "it sent a malformed message");
      to_receive = sizeof(Message) + theirs_->bytes;
    }
    const LinkWaiter::Interest interest{&link, sent < to_send, received < to_receive};
    waiter.after_pass(sent + received != before, {&interest, 1});
  }
}

void Doubling::merge(const InlinePayload& inlined, bool ours_first) {
  if (ours_->agreed == 0 || theirs_->agreed == 0 || ours_->digest != theirs_->digest) {
    *ours_ = {};
  } else if (inlined.kind == InlinePayload::Kind::kReduce) {
    // Both sides take the operands in one order, so that they get the same bits.
    std::array<const std::byte*, 2> sources{ours_->payload(), theirs_->payload()};
    if (!ours_first) std::swap(sources[0], sources[1]);
    reduce(inlined.reduction.middle(), sources, inlined.count, ours_->payload());
  } else if (theirs_->bytes != 0) {
    std::swap(ours_, theirs_);
  }
}

}  // namespace roundel::collectives::tcp
