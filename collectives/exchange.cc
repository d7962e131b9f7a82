#include "collectives/exchange.h"

#include <algorithm>

#include "collectives/kernels/reduce.h"

namespace roundel::collectives {
namespace {

// All reading all takes one step where a leader takes two, but moves the square of this many cache lines.
constexpr int kMostWithoutLeader = 16;

// Where leaders have merged what is gathered, each member's bytes follow their length, and are padded to its
// size.
using Length = uint64_t;

}  // namespace

Exchange::Exchange(const Layout& layout, shm::LocalGroup& local, tcp::Mesh& mesh, int rounds, size_t capacity)
    : layout_(layout),
      local_(local),
      capacity_(capacity),
      has_leaders_(layout.hosts() > 1 || layout.size() > kMostWithoutLeader),
      gathered_(layout.size()) {
  // Half types are widened on the way.
  if (has_leaders_ && layout.is_leader()) doubling_.emplace(mesh, layout, rounds, 2 * capacity);
}

size_t Exchange::gather_limit() const {
  if (!has_leaders_) return capacity_;
  return (std::max<size_t>(capacity_ / sizeof(Length) / layout_.size(), 1) - 1) * sizeof(Length);
}

bool Exchange::run(uint64_t digest, const InlinePayload& inlined) {
  ++sequence_;
  if (doubling_) return lead(digest, inlined);
  post(digest, inlined.input_bytes());
  if (has_leaders_) return follow(inlined);
  if (!read_mailboxes(digest)) return false;
  take_from_mailboxes(inlined);
  return true;
}

void Exchange::post(uint64_t digest, std::span<const std::byte> payload) {
  if (local_.size() == 1) return;
  shm::Mailbox& mailbox = local_.mailbox(local_.me(), sequence_);
  // Readers spin on the mailbox's first cache line, so all of it is written last, in one go.
  const size_t head = std::min(payload.size(), kCacheLine - sizeof(shm::Mailbox));
  if (payload.size() > head)
    copy_bytes(mailbox.payload() + head, payload.data() + head, payload.size() - head);
  copy_bytes(mailbox.payload(), payload.data(), head);
  mailbox.digest = digest;
  mailbox.bytes = payload.size();
  local_.announce(mailbox.sequence, sequence_);
}

bool Exchange::read_mailboxes(uint64_t digest) {
  bool agreed = true;
  for (int peer = 0; peer < local_.size(); ++peer) {
    if (peer == local_.me()) continue;
    const shm::Mailbox& mailbox = local_.mailbox(peer, sequence_);
    local_.await(peer, mailbox.sequence, sequence_);
    agreed = agreed && mailbox.digest == digest;
  }
  return agreed;
}

std::span<const std::byte> Exchange::payload_of(int peer, const InlinePayload& inlined) const {
  if (peer == local_.me()) return inlined.input_bytes();
  shm::Mailbox& mailbox = local_.mailbox(peer, sequence_);
  return {mailbox.payload(), mailbox.bytes};
}

void Exchange::reduce_mailboxes(const InlinePayload& inlined, const Reduction& reduction, Slice slice,
                                std::byte* to) {
  if (slice.count == 0) return;
  const auto sources = local_.sources();
  for (int peer = 0; peer < local_.size(); ++peer)
    sources[peer] = payload_of(peer, inlined).data() + slice.first * size_of(reduction.input);
  reduce(reduction, sources, slice.count, to);
}

void Exchange::take_from_mailboxes(const InlinePayload& inlined) {
  if (inlined.kind == InlinePayload::Kind::kReduce)
    return reduce_mailboxes(inlined, inlined.reduction, inlined.kept, inlined.output);
  for (int peer = 0; inlined.kind != InlinePayload::Kind::kNone && peer < local_.size(); ++peer) {
    const std::span<const std::byte> payload = payload_of(peer, inlined);
    if (inlined.kind == InlinePayload::Kind::kGather) gathered_[peer] = payload;
    if (inlined.kind == InlinePayload::Kind::kSpread)
      copy_bytes(inlined.output, payload.data(), payload.size());
  }
}

std::span<const std::byte> Exchange::merge_mailboxes(const InlinePayload& inlined) {
  std::byte* merged = doubling_->buffer();
  if (inlined.kind == InlinePayload::Kind::kReduce) {
    if (layout_.largest_host() == 1) return inlined.input_bytes();
    const Reduction reduction = inlined.reduction.first();
    reduce_mailboxes(inlined, reduction, {0, inlined.count}, merged);
    return {merged, inlined.count * size_of(reduction.output)};
  }
  size_t bytes = 0;
  for (int peer = 0; inlined.kind != InlinePayload::Kind::kNone && peer < local_.size(); ++peer) {
    const std::span<const std::byte> payload = payload_of(peer, inlined);
    if (inlined.kind == InlinePayload::Kind::kSpread && !payload.empty()) return payload;
    if (inlined.kind == InlinePayload::Kind::kSpread) continue;
    const Length length = payload.size();
    std::memcpy(merged + bytes, &length, sizeof length);
    bytes += sizeof(Length);
    copy_bytes(merged + bytes, payload.data(), payload.size());
    const size_t padded = round_up(payload.size(), sizeof(Length));
    std::fill(merged + bytes + payload.size(), merged + bytes + padded, std::byte{0});
    bytes += padded;
  }
  return {merged, bytes};
}

bool Exchange::lead(uint64_t digest, const InlinePayload& inlined) {
  post(digest, {});  // Only to tell the host's other ranks that an exchange has begun.
  tcp::Doubling::Message ours;
  if (read_mailboxes(digest)) ours = {digest, true, merge_mailboxes(inlined)};
  const bool agreed = doubling_->run(ours, inlined);
  if (local_.size() > 1) {
    shm::Mailbox& report = local_.mailbox(local_.size(), sequence_);
    report.bytes = agreed ? doubling_->finish(inlined, {0, inlined.count}, report.payload()).size() : 0;
    report.digest = agreed ? 1 : 0;
    local_.announce(report.sequence, sequence_);
    return follow(inlined);
  }
  if (agreed && inlined.kind == InlinePayload::Kind::kGather) {
    list_gathered(doubling_->parts());
  } else if (agreed) {
    doubling_->finish(inlined, inlined.kept, inlined.output);
  }
  return agreed;
}

bool Exchange::follow(const InlinePayload& inlined) {
  shm::Mailbox& report = local_.mailbox(local_.size(), sequence_);
  local_.await(0, report.sequence, sequence_);
  if (report.digest == 0) return false;
  const std::span<const std::byte> result(report.payload(), report.bytes);
  if (inlined.kind == InlinePayload::Kind::kGather) {
    list_gathered({&result, 1});
  } else {
    const auto kept = inlined.kept.of(result.data(), size_of(inlined.reduction.output));
    copy_bytes(inlined.output, kept.data(), kept.size());
  }
  return true;
}

void Exchange::list_gathered(std::span<const std::span<const std::byte>> parts) {
  auto next = gathered_.begin();
  for (std::span<const std::byte> rest : parts) {
    while (!rest.empty()) {
      Length length = 0;
      std::memcpy(&length, rest.data(), sizeof length);
      *next++ = rest.subspan(sizeof length, length);
      rest = rest.subspan(sizeof length + round_up(length, sizeof length));
    }
  }
}

void Exchange::await(const std::atomic<bool>& has_work) {
  const uint64_t next = sequence_ + 1;
  const bool has_sockets = doubling_ && layout_.hosts() > 1;
  const auto ready = [&] {
    if (has_work.load()) return true;
    for (int peer = 0; peer < local_.size(); ++peer) {
      if (local_.mailbox(peer, next).sequence.load() == next) return true;
    }
    return has_sockets && doubling_->has_news();
  };
  local_.wait_for(shm::LocalGroup::kAnyone, ready, [&] {
    if (!has_sockets) return;
    if (!watcher_) watcher_.emplace(doubling_->sockets(), [this] { local_.wake(); });
    watcher_->arm();
  });
}

}  // namespace roundel::collectives
