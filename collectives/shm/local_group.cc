#include "collectives/shm/local_group.h"

#include <sched.h>

#include <algorithm>
#include <bit>

#include "collectives/scratch.h"

namespace roundel::collectives::shm {
namespace {

constexpr size_t kPageBytes = 4096;

constexpr uint32_t kAsleep = 1;
// Up to here each rank polls all others, which takes one trip of a cache line where the tree takes two.
constexpr int kMostWithoutTree = 8;

// 32 KiB for each peer, up to 64 ranks.
size_t box_bytes_for(size_t ranks) {
  return std::clamp(ranks * (32 << 10), LocalGroup::kSmallestBox, size_t{2} << 20);
}

std::shared_ptr<Mapping> map_segment(Provider& provider, const std::string& label, size_t bytes, int users) {
  return users == 1 ? std::make_shared<Mapping>(bytes) : provider.segment(label, bytes, users);
}

}  // namespace

// The sets are the sleepers for each rank, for kAnyone and for kLastToArrive, and the ranks that have closed.
// Each rank has two boxes and two mailboxes, and so has the leader's report two mailboxes.
LocalGroup::Offsets::Offsets(int ranks, size_t mailbox_stride)
    : set_stride(round_up(RankSet::words_for(ranks) * sizeof(RankSet::Word), kApart)),
      flags(sizeof(Header)),
      nodes(flags + ranks * sizeof(RankFlags)),
      sets(nodes + CombiningTree::nodes_for(ranks) * sizeof(CombiningTree::Node)),
      mailboxes(sets + (ranks + 3) * set_stride),
      boxes(round_up(mailboxes + 2 * mailbox_stride * (ranks + 1), kPageBytes)) {}

LocalGroup::LocalGroup(const Layout& layout, size_t mailbox_capacity, const std::string& label,
                       Provider& provider, Alarm& alarm, bool crowded)
    : ranks_(layout.ranks().begin() + layout.leader(layout.host()),
             layout.ranks().begin() + layout.leader(layout.host() + 1)),
      size_(layout.local_size()),
      me_(layout.local_index()),
      crowded_(crowded),
      box_bytes_(box_bytes_for(size_)),
      mailbox_stride_(round_up(sizeof(Mailbox) + mailbox_capacity, kApart)),
      offsets_(size_, mailbox_stride_),
      provider_(provider),
      alarm_(alarm),
      mapping_(map_segment(provider, label, offsets_.boxes + 2 * box_bytes_ * size_, size_)),
      header_(at<Header>(0)),
      flags_(at<RankFlags>(offsets_.flags)),
      mailboxes_(at<std::byte>(offsets_.mailboxes)),
      boxes_(at<std::byte>(offsets_.boxes)),
      subscription_(alarm, flags_[me_].futex),
      sources_(size_),
      reached_(size_) {
  add_own_cores();
}

void LocalGroup::add_own_cores() const {
  cpu_set_t allowed;
  // The call fails where there are more cores than the set holds.
  if (!crowded_ || ::sched_getaffinity(0, sizeof allowed, &allowed) != 0)
    return header_->is_roomy.store(true);
  static_assert(sizeof allowed == sizeof header_->cores);
  const auto words = std::bit_cast<std::array<uint64_t, sizeof allowed / sizeof(uint64_t)>>(allowed);
  for (size_t word = 0; word < words.size(); ++word) header_->cores[word].fetch_or(words[word]);
}

bool LocalGroup::have_a_core_each() const {
  int cores = 0;
  for (const auto& word : header_->cores) cores += std::popcount(word.load());
  return header_->is_roomy.load() || cores >= size_;
}

int LocalGroup::meet(bool is_in_heap) {
  alarm_.throw_if_raised();
  ++step_;
  if (size_ > kMostWithoutTree) return meet_in_tree(is_in_heap);
  announce(flags_[me_].step, step_);
  int in_heap = is_in_heap ? 1 : 0;
  for (int peer = 0; peer < size_; ++peer) {
    if (peer == me_) continue;
    await(peer, flags_[peer].step, step_);
    in_heap += flags_[peer].in_heap[step_ % 2].found() ? 1 : 0;
  }
  return in_heap;
}

int LocalGroup::meet_in_tree(bool is_in_heap) {
  const CombiningTree tree(at<CombiningTree::Node>(offsets_.nodes), size_);
  if (const auto votes = tree.arrive(me_, is_in_heap)) {
    header_->votes = *votes;
    header_->step.store(step_);
    wake_sleepers(kLastToArrive);
  } else {
    await(kLastToArrive, header_->step, step_);
  }
  return static_cast<int>(header_->votes);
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
  const int found = meet(own.found());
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
    header_->taken_back_by.store(me_ + 1);
    throw;
  }
  if (const int by = header_->taken_back_by.load(); by != 0)
    throw Interrupted(ranks_[by - 1], "it has given up");
}

void LocalGroup::close() {
  closed().insert(me_);
  for (const int peer : {me_, kAnyone, kLastToArrive}) wake_sleepers(peer);
}

bool LocalGroup::shares_core_with(int peer) const {
  const int core = ::sched_getcpu() + 1;
  const auto is_here = [&](int rank) { return flags_[rank].core.load(std::memory_order_relaxed) == core; };
  if (!is_here(me_)) flags_[me_].core.store(core, std::memory_order_relaxed);
  if (core == 0 || size_ == 1) return false;
  if (peer >= 0) return is_here(peer);
  for (int rank = 0; rank < size_; ++rank) {
    if (!is_here(rank)) return false;
  }
  return true;
}

int LocalGroup::departed(int peer) const {
  const int end = peer < 0 ? size_ : peer + 1;
  for (int rank = std::max(peer, 0); rank < end; ++rank) {
    if (closed().contains(rank) || alarm_.departed(ranks_[rank])) return ranks_[rank];
  }
  return Interrupted::kNoPeer;
}

LocalGroup::Sleeper::Sleeper(LocalGroup& local, int peer)
    : futex_(local.flags_[local.me_].futex), sleepers_(local.sleepers(peer)), me_(local.me_) {
  futex_.arm(kAsleep);
  sleepers_.insert(me_);
}

LocalGroup::Sleeper::~Sleeper() {
  sleepers_.erase(me_);
  futex_.disarm();
}

void LocalGroup::Sleeper::sleep() const { futex_.sleep(kAsleep); }

}  // namespace roundel::collectives::shm
