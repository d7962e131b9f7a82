#include "collectives/group.h"

#include <algorithm>
#include <utility>

#include "collectives/kernels/reduce.h"

namespace roundel::collectives {
namespace {

// Within a host each rank reads every parcel, and bulk steps are cheap. Between hosts only the leaders do,
// and a parcel saves whole round trips.
size_t parcel_limit_for(const Layout& layout) {
  const size_t all_parcels = layout.hosts() == 1 ? 32 << 10 : 256 << 10;
  const size_t most = layout.hosts() == 1 ? 4 << 10 : 64 << 10;
  return std::clamp<size_t>(all_parcels / layout.largest_host() / kCacheLine * kCacheLine, 1 << 10, most);
}

}  // namespace

Group::Group(Layout layout, const std::string& label, Provider& provider, Alarm& alarm, bool crowded)
    : layout_(std::move(layout)),
      alarm_(alarm),
      parcel_limit_(parcel_limit_for(layout_)),
      node_(layout_, parcel_limit_, label, provider, alarm, crowded),
      mesh_(layout_, label, provider, alarm, crowded) {
  // Half types travel widened.
  if (layout_.hosts() > 1 && layout_.is_leader()) doubling_.emplace(mesh_, 2 * parcel_limit_);
}

bool Group::exchange(uint64_t digest, const Parcel& parcel) {
  alarm_.throw_if_raised();
  ++sequence_;
  if (doubling_) return lead_exchange(digest, parcel);
  post_note(digest, parcel.input, parcel.input_bytes());
  if (layout_.hosts() > 1) return follow_exchange(parcel);
  if (!read_notes(digest)) return false;
  merge_notes(parcel, parcel.reduction, parcel.output);
  return true;
}

void Group::post_note(uint64_t digest, const std::byte* payload, size_t bytes) {
  if (node_.size() == 1) return;
  shm::Note& note = node_.note(node_.me(), sequence_);
  // Readers spin on the note's first cache line, so all of it is written last, in one go.
  const size_t head = std::min(bytes, kCacheLine - sizeof(shm::Note));
  if (bytes > head) copy_bytes(note.payload() + head, payload + head, bytes - head);
  copy_bytes(note.payload(), payload, head);
  note.digest = digest;
  note.bytes = bytes;
  node_.announce(note.sequence, sequence_);
}

bool Group::read_notes(uint64_t digest) {
  bool agreed = true;
  for (int peer = 0; peer < node_.size(); ++peer) {
    if (peer == node_.me()) continue;
    const shm::Note& note = node_.note(peer, sequence_);
    node_.await(peer, note.sequence, sequence_);
    agreed = agreed && note.digest == digest;
  }
  return agreed;
}

// Returns the bytes written, which are none if what is spread is not on this host.
size_t Group::merge_notes(const Parcel& parcel, const Reduction& reduction, std::byte* output) {
  if (parcel.count == 0) return 0;
  if (parcel.kind == Parcel::Kind::kReduce) {
    const auto sources = node_.sources();
    for (int peer = 0; peer < node_.size(); ++peer) sources[peer] = node_.note(peer, sequence_).payload();
    sources[node_.me()] = parcel.input;
    reduce(reduction, sources, parcel.count, output);
    return parcel.count * size_of(reduction.output);
  }
  const std::byte* source = parcel.input;
  for (int peer = 0; source == nullptr && peer < node_.size(); ++peer) {
    shm::Note& note = node_.note(peer, sequence_);
    if (peer != node_.me() && note.bytes != 0) source = note.payload();
  }
  if (source == nullptr) return 0;
  copy_bytes(output, source, parcel.count);
  return parcel.count;
}

bool Group::lead_exchange(uint64_t digest, const Parcel& parcel) {
  post_note(digest, nullptr, 0);  // Only to tell the host's other ranks that an exchange has begun.
  tcp::Doubling::Message& ours = doubling_->message();
  ours = {};
  if (read_notes(digest)) {
    ours = {digest, 1, static_cast<uint32_t>(merge_notes(parcel, parcel.reduction.first(), ours.payload()))};
  }
  doubling_->run(parcel);

  tcp::Doubling::Message& all = doubling_->message();
  const bool agreed = all.agreed != 0;
  if (agreed && parcel.kind == Parcel::Kind::kReduce) {
    convert(parcel.reduction.last(), all.payload(), parcel.count, parcel.output);
  } else if (agreed) {
    copy_bytes(parcel.output, all.payload(), parcel.count);
  }
  if (node_.size() > 1) {
    shm::Note& report = node_.note(node_.size(), sequence_);
    if (agreed) copy_bytes(report.payload(), parcel.output, parcel.output_bytes());
    report.digest = all.agreed;
    node_.announce(report.sequence, sequence_);
  }
  return agreed;
}

bool Group::follow_exchange(const Parcel& parcel) {
  shm::Note& report = node_.note(node_.size(), sequence_);
  node_.await(0, report.sequence, sequence_);
  if (report.digest == 0) return false;
  copy_bytes(parcel.output, report.payload(), parcel.output_bytes());
  return true;
}

void Group::await_exchange(const std::atomic<bool>& news) {
  const uint64_t next = sequence_ + 1;
  const auto ready = [&] {
    if (news.load()) return true;
    for (int peer = 0; peer < node_.size(); ++peer) {
      if (node_.note(peer, next).sequence.load() == next) return true;
    }
    return mesh_.partner_has_sent();
  };
  node_.wait_for(shm::Node::kAnyone, ready, [this] {
    if (!doubling_) return;
    if (!sentry_) sentry_.emplace(mesh_.partner_sockets(), [this] { ring(); });
    sentry_->arm();
  });
}

void Group::connect_all() {
  if (std::exchange(fully_connected_, true)) return;
  std::vector<int> remote;
  for (int member = 0; member < layout_.size(); ++member) {
    if (layout_.host_of(member) != layout_.host()) remote.push_back(member);
  }
  mesh_.connect(remote);
  // Otherwise a member could finish and leave while others are still connecting, which would interrupt them.
  exchange(0);
}

void Group::close() {
  node_.close();
  mesh_.close();
}

}  // namespace roundel::collectives
