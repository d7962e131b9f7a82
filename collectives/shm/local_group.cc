#include "collectives/shm/local_group.h"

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

// The segment: the count of sleepers, each rank's flags, two mailboxes per rank and for the leader's report,
// and two boxes per rank.
LocalGroup::LocalGroup(const Layout& layout, size_t mailbox_capacity, const std::string& label,
                       Provider& provider, Alarm& alarm, bool crowded)
    : ranks_(layout.ranks().begin() + layout.leader(layout.host()),
             layout.ranks().begin() + layout.leader(layout.host() + 1)),
      size_(layout.local_size()),
      me_(layout.local_index()),
      has_remote_peers_(layout.hosts() > 1),
      crowded_(crowded),
      mailbox_stride_(round_up(sizeof(Mailbox) + mailbox_capacity, kApart)),
      provider_(provider),
      alarm_(alarm),
      mapping_(map_segment(provider, label, boxes_offset() + 2 * kBoxBytes * size_, size_)),
      sleepers_(reinterpret_cast<std::atomic<uint32_t>*>(mapping_->data())),
      flags_(reinterpret_cast<RankFlags*>(mapping_->data() + kApart)),
      mailboxes_(reinterpret_cast<std::byte*>(flags_ + size_)),
      boxes_(mapping_->data() + boxes_offset()),
      subscription_(alarm, flags_[me_].futex),
      sources_(size_),
      reached_(size_) {}

size_t LocalGroup::boxes_offset() const {
  return round_up(kApart + size_ * sizeof(RankFlags) + 2 * mailbox_stride_ * (size_ + 1), kPageBytes);
}

void LocalGroup::publish() {
  alarm_.throw_if_raised();
  announce(flags_[me_].step, ++step_);
  for (int peer = 0; peer < size_; ++peer) {
    if (peer != me_) await(peer, flags_[peer].step, step_);
  }
  long_wait_ = false;
}

LocalGroup::HeapTensors LocalGroup::find_in_heap(std::span<const std::byte> input,
                                                 std::span<std::byte> output) {
  const Heap* heap = provider_.heap();
  if (heap == nullptr) return {};
  HeapTensors own{heap->locate(input.data(), input.size()),
                  output.empty() ? Heap::kNowhere : heap->locate(output.data(), output.size())};
  if (!own.found() || (!output.empty() && own.output == Heap::kNowhere)) return {};
  own.end = std::max(own.input + input.size(), output.empty() ? 0 : own.output + output.size());
  reached_[me_] = {input.data(), output.data()};
  return own;
}

LocalGroup::InHeap LocalGroup::publish(const HeapTensors& own) {
  flags_[me_].in_heap[(step_ + 1) % 2] = own;
  publish();
  int found = 0;
  for (int rank = 0; rank < size_; ++rank) found += flags_[rank].in_heap[step_ % 2].found() ? 1 : 0;
  if (found == 0) return InHeap::kNone;
  return found == size_ ? InHeap::kAll : InHeap::kSome;
}

std::span<const LocalGroup::Tensors> LocalGroup::map_heap_tensors() {
  const Heap& heap = *provider_.heap();
  for (int peer = 0; peer < size_; ++peer) {
    if (peer == me_) continue;
    const auto [input, output, end] = flags_[peer].in_heap[step_ % 2];
    std::byte* at_input = view_.reach(heap, input, end - input);
    reached_[peer] = {at_input,
                      output == Heap::kNowhere ? nullptr : at_input + static_cast<ptrdiff_t>(output - input)};
  }
  return reached_;
}

// A rank that is interrupted in this step has announced it, and its program may then free or reuse the
// tensors.
void LocalGroup::release_heap_tensors() {
  try {
    publish();
  } catch (const Interrupted&) {
    flags_[me_].has_taken_back.store(true);
    throw;
  }
  for (int peer = 0; peer < size_; ++peer) {
    if (flags_[peer].has_taken_back.load()) throw Interrupted(ranks_[peer], "it has given up");
  }
}

void LocalGroup::close() {
  flags_[me_].closed.store(true);
  wake_sleepers();
}

int LocalGroup::departed(int peer) const {
  const int first = peer == kAnyone ? 0 : peer;
  const int end = peer == kAnyone ? size_ : peer + 1;
  for (int rank = first; rank < end; ++rank) {
    if (flags_[rank].closed.load() || alarm_.departed(ranks_[rank])) return ranks_[rank];
  }
  return Interrupted::kNoPeer;
}

void LocalGroup::wake_sleepers() {
  for (int peer = 0; peer < size_; ++peer) {
    const uint32_t tag = flags_[peer].futex.tag();
    if (tag == tag_for(me_) || tag == tag_for(kAnyone)) flags_[peer].futex.wake();
  }
}

LocalGroup::Sleeper::Sleeper(LocalGroup& local, int peer) : local_(local), tag_(tag_for(peer)) {
  local_.sleepers_->fetch_add(1);
  local_.flags_[local_.me_].futex.arm(tag_);
}

LocalGroup::Sleeper::~Sleeper() {
  local_.flags_[local_.me_].futex.disarm();
  local_.sleepers_->fetch_sub(1);
}

}  // namespace roundel::collectives::shm
