#include "collectives/shm/node.h"

#include <algorithm>

#include "collectives/scratch.h"

namespace roundel::collectives::shm {
namespace {

constexpr size_t kPageBytes = 4096;

uint32_t tag_for(int peer) { return static_cast<uint32_t>(peer + 1); }

std::shared_ptr<Mapping> map_segment(Provider& provider, const std::string& label, size_t bytes, int users) {
  return users == 1 ? std::make_shared<Mapping>(bytes) : provider.segment(label, bytes, users);
}

}  // namespace

// The segment: the count of sleepers, a seat per rank, two notes per rank and for the leader's report, and
// two boxes per rank.
Node::Node(const Layout& layout, size_t note_capacity, const std::string& label, Provider& provider,
           Alarm& alarm, bool crowded)
    : ranks_(layout.ranks().begin() + layout.leader(layout.host()),
             layout.ranks().begin() + layout.leader(layout.host() + 1)),
      size_(layout.local_size()),
      me_(layout.local_index()),
      has_remote_peers_(layout.hosts() > 1),
      crowded_(crowded),
      note_stride_(round_up(sizeof(Note) + note_capacity, kApart)),
      provider_(provider),
      alarm_(alarm),
      mapping_(map_segment(provider, label, boxes_offset() + 2 * kBoxBytes * size_, size_)),
      sleepers_(reinterpret_cast<std::atomic<uint32_t>*>(mapping_->data())),
      seats_(reinterpret_cast<Seat*>(mapping_->data() + kApart)),
      notes_(reinterpret_cast<std::byte*>(seats_ + size_)),
      boxes_(mapping_->data() + boxes_offset()),
      subscription_(alarm, seats_[me_].bell),
      sources_(size_),
      reached_(size_) {}

size_t Node::boxes_offset() const {
  return round_up(kApart + size_ * sizeof(Seat) + 2 * note_stride_ * (size_ + 1), kPageBytes);
}

void Node::publish() {
  alarm_.throw_if_raised();
  announce(seats_[me_].step, ++step_);
  for (int peer = 0; peer < size_; ++peer) {
    if (peer != me_) await(peer, seats_[peer].step, step_);
  }
  long_wait_ = false;
}

Node::Offer Node::offer(std::span<const std::byte> input, std::span<std::byte> output) {
  const Heap* heap = provider_.heap();
  if (heap == nullptr) return {};
  Offer offer{heap->locate(input.data(), input.size()),
              output.empty() ? Heap::kNowhere : heap->locate(output.data(), output.size())};
  if (!offer.made() || (!output.empty() && offer.output == Heap::kNowhere)) return {};
  offer.end = std::max(offer.input + input.size(), output.empty() ? 0 : offer.output + output.size());
  reached_[me_] = {input.data(), output.data()};
  return offer;
}

Node::Offers Node::publish(const Offer& offer) {
  seats_[me_].offers[(step_ + 1) % 2] = offer;
  publish();
  int made = 0;
  for (int rank = 0; rank < size_; ++rank) made += seats_[rank].offers[step_ % 2].made() ? 1 : 0;
  if (made == 0) return Offers::kNone;
  return made == size_ ? Offers::kAll : Offers::kSome;
}

std::span<const Node::Tensors> Node::reach_offers() {
  const Heap& heap = *provider_.heap();
  for (int peer = 0; peer < size_; ++peer) {
    if (peer == me_) continue;
    const auto [input, output, end] = seats_[peer].offers[step_ % 2];
    std::byte* at_input = view_.reach(heap, input, end - input);
    reached_[peer] = {at_input,
                      output == Heap::kNowhere ? nullptr : at_input + static_cast<ptrdiff_t>(output - input)};
  }
  return reached_;
}

void Node::close() {
  seats_[me_].closed.store(true);
  wake_sleepers();
}

int Node::departed(int peer) const {
  const int first = peer == kAnyone ? 0 : peer;
  const int end = peer == kAnyone ? size_ : peer + 1;
  for (int rank = first; rank < end; ++rank) {
    if (seats_[rank].closed.load() || alarm_.departed(ranks_[rank])) return ranks_[rank];
  }
  return Interrupted::kNoPeer;
}

void Node::wake_sleepers() {
  for (int peer = 0; peer < size_; ++peer) {
    const uint32_t tag = seats_[peer].bell.tag();
    if (tag == tag_for(me_) || tag == tag_for(kAnyone)) seats_[peer].bell.ring();
  }
}

Node::Sleeper::Sleeper(Node& node, int peer) : node_(node), tag_(tag_for(peer)) {
  node_.sleepers_->fetch_add(1);
  node_.seats_[node_.me_].bell.arm(tag_);
}

Node::Sleeper::~Sleeper() {
  node_.seats_[node_.me_].bell.disarm();
  node_.sleepers_->fetch_sub(1);
}

}  // namespace roundel::collectives::shm
