#include "collectives/group.h"

#include <algorithm>
#include <utility>

#include "collectives/kernels/reduce.h"

namespace roundel::collectives {
namespace {

// Within a host each rank reads every inline payload, and bulk steps are cheap. Between hosts only the
// leaders do, and an inline payload saves whole round trips.
size_t parcel_limit_for(const Layout& layout) {
  const size_t all_parcels = layout.hosts() == 1 ? 32 << 10 : 256 << 10;
  const size_t most = layout.hosts() == 1 ? 4 << 10 : 64 << 10;
  return std::clamp<size_t>(all_parcels / layout.largest_host() / kCacheLine * kCacheLine, 1 << 10, most);
}

}  // namespace

Group::Group(Layout layout, const std::string& label, Provider& provider, Alarm& alarm, bool crowded)
    : layout_(std::move(layout)),
      alarm_(alarm),
      inline_limit_(parcel_limit_for(layout_)),
      local_(layout_, inline_limit_, label, provider, alarm, crowded),
      mesh_(layout_, label, provider, alarm, crowded) {
  // Half types travel widened.
  if (layout_.hosts() > 1 && layout_.is_leader()) doubling_.emplace(mesh_, 2 * inline_limit_);
}

bool Group::exchange(uint64_t digest, const InlinePayload& inlined) {
  alarm_.throw_if_raised();
  ++sequence_;
  if (doubling_) return lead_exchange(digest, inlined);
  post(digest, inlined.input, inlined.input_bytes());
  if (layout_.hosts() > 1) return follow_exchange(inlined);
  if (!read_mailboxes(digest)) return false;
  merge_mailboxes(inlined, inlined.reduction, inlined.output);
  return true;
}

void Group::post(uint64_t digest, const std::byte* payload, size_t bytes) {
  if (local_.size() == 1) return;
  shm::Mailbox& mailbox = local_.mailbox(local_.me(), sequence_);
  // Readers spin on the mailbox's first cache line, so all of it is written last, in one go.
  const size_t head = std::min(bytes, kCacheLine - sizeof(shm::Mailbox));
  if (bytes > head) copy_bytes(mailbox.payload() + head, payload + head, bytes - head);
  copy_bytes(mailbox.payload(), payload, head);
  mailbox.digest = digest;
  mailbox.bytes = bytes;
  local_.announce(mailbox.sequence, sequence_);
}

bool Group::read_mailboxes(uint64_t digest) {
  bool agreed = true;
  for (int peer = 0; peer < local_.size(); ++peer) {
    if (peer == local_.me()) continue;
    const shm::Mailbox& mailbox = local_.mailbox(peer, sequence_);
    local_.await(peer, mailbox.sequence, sequence_);
    agreed = agreed && mailbox.digest == digest;
  }
  return agreed;
}

// Returns the bytes written, which are none if what is spread is not on this host.
size_t Group::merge_mailboxes(const InlinePayload& inlined, const Reduction& reduction, std::byte* output) {
  if (inlined.count == 0) return 0;
  if (inlined.kind == InlinePayload::Kind::kReduce) {
    const auto sources = local_.sources();
    for (int peer = 0; peer < local_.size(); ++peer)
      sources[peer] = local_.mailbox(peer, sequence_).payload();
    sources[local_.me()] = inlined.input;
    reduce(reduction, sources, inlined.count, output);
    return inlined.count * size_of(reduction.output);
  }
  const std::byte* source = inlined.input;
  for (int peer = 0; source == nullptr && peer < local_.size(); ++peer) {
    shm::Mailbox& mailbox = local_.mailbox(peer, sequence_);
    if (peer != local_.me() && mailbox.bytes != 0) source = mailbox.payload();
  }
  if (source == nullptr) return 0;
  copy_bytes(output, source, inlined.count);
  return inlined.count;
}

bool Group::lead_exchange(uint64_t digest, const InlinePayload& inlined) {
  post(digest, nullptr, 0);  // Only to tell the host's other ranks that an exchange has begun.
  tcp::Doubling::Message& ours = doubling_->message();
  ours = {};
  if (read_mailboxes(digest)) {
    ours = {digest, 1,
            static_cast<uint32_t>(merge_mailboxes(inlined, inlined.reduction.first(), ours.payload()))};
  }
  doubling_->run(inlined);

  tcp::Doubling::Message& all = doubling_->message();
  const bool agreed = all.agreed != 0;
  if (agreed && inlined.kind == InlinePayload::Kind::kReduce) {
    convert(inlined.reduction.last(), all.payload(), inlined.count, inlined.output);
  } else if (agreed) {
    copy_bytes(inlined.output, all.payload(), inlined.count);
  }
  if (local_.size() > 1) {
    shm::Mailbox& report = local_.mailbox(local_.size(), sequence_);
    if (agreed) copy_bytes(report.payload(), inlined.output, inlined.output_bytes());
    report.digest = all.agreed;
    local_.announce(report.sequence, sequence_);
  }
  return agreed;
}

bool Group::follow_exchange(const InlinePayload& inlined) {
  shm::Mailbox& report = local_.mailbox(local_.size(), sequence_);
  local_.await(0, report.sequence, sequence_);
  if (report.digest == 0) return false;
  copy_bytes(inlined.output, report.payload(), inlined.output_bytes());
  return true;
}

void Group::await_exchange(const std::atomic<bool>& has_work) {
  const uint64_t next = sequence_ + 1;
  const auto ready = [&] {
    if (has_work.load()) return true;
    for (int peer = 0; peer < local_.size(); ++peer) {
      if (local_.mailbox(peer, next).sequence.load() == next) return true;
    }
    return mesh_.partner_has_sent();
  };
  local_.wait_for(shm::LocalGroup::kAnyone, ready, [this] {
    if (!doubling_) return;
    if (!watcher_) watcher_.emplace(mesh_.partner_sockets(), [this] { wake(); });
    watcher_->arm();
  });
}

void Group::connect_all(int root) {
  if (connected_roots_.contains(kEveryMember) || !connected_roots_.insert(root).second) return;
  std::vector<int> remote;
  for (int member = 0; member < layout_.size(); ++member) {
    const bool is_wanted = root == kEveryMember || root == member || root == layout_.me();
    if (is_wanted && layout_.host_of(member) != layout_.host()) remote.push_back(member);
  }
  mesh_.connect(remote);
  // Otherwise a member could finish and leave while others are still connecting, which would interrupt them.
  exchange(0);
}

void Group::close() {
  local_.close();
  mesh_.close();
}

}  // namespace roundel::collectives
