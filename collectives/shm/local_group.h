#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "collectives/layout.h"
#include "collectives/provider.h"
#include "collectives/shm/combining_tree.h"
#include "collectives/shm/rank_set.h"
#include "collectives/wait/alarm.h"
#include "collectives/wait/backoff.h"

namespace roundel::collectives::shm {

/// Where a rank posts its digest in an exchange. The inline payload follows, so a small one shares its cache
/// line.
struct alignas(32) Mailbox {
  std::atomic<uint64_t> sequence;  ///< Written last: the rest is valid once it has the exchange's number.
  uint64_t digest;
  uint64_t bytes;

  [[nodiscard]] std::byte* payload() { return reinterpret_cast<std::byte*>(this + 1); }
};

/// The shared memory of a group's ranks on one host, and how they wait for each other in it. Ranks are local
/// indices here. One thread at a time, except where noted.
///
/// Bulk data moves in steps: every rank fills its outbox, all call publish(), and each may then use anyone's
/// inbox until its own next publish(). Two buffers alternate, so no rank waits for its readers, and what a
/// peer writes into a rank's inbox is in that rank's outbox one step later. Mailboxes alternate in the same
/// way.
///
/// A box is first written by its owner, so the kernel puts its pages on the owner's NUMA node.
class LocalGroup {
 public:
  static constexpr size_t kSmallestBox = size_t{512} << 10;
  static constexpr int kAnyone = -2;

  /// Where in the heap a rank's tensors are, so that the others can work on them there.
  struct HeapTensors {
    uint64_t input = Heap::kNowhere;
    uint64_t output = Heap::kNowhere;
    uint64_t end = 0;  ///< Of the later one.

    [[nodiscard]] bool found() const { return input != Heap::kNowhere; }
  };
  enum class InHeap : uint8_t { kNone, kSome, kAll };
  struct Tensors {
    const std::byte* input;
    std::byte* output;
  };

  LocalGroup(const Layout& layout, size_t mailbox_capacity, const std::string& label, Provider& provider,
             Alarm& alarm, bool crowded);

  [[nodiscard]] int size() const { return size_; }
  [[nodiscard]] int me() const { return me_; }

  /// Grows with the number of ranks, so that each peer's part of it stays large.
  [[nodiscard]] size_t box_bytes() const { return box_bytes_; }
  [[nodiscard]] std::byte* outbox() const { return box(me_, step_ + 1); }
  [[nodiscard]] std::byte* inbox(int from) const { return box(from, step_); }
  void publish() { (void)meet(false); }

  /// Whether the ranks have as many cores between them as they are. After a publish(), it is the same on all.
  [[nodiscard]] bool have_a_core_each() const;

  /// How many pieces the rank has passed on, in all pipelines so far: see pipeline.h.
  [[nodiscard]] std::atomic<uint64_t>& progress(int rank) const { return flags_[rank].progress; }

  /// The result is found() only if both tensors lie in the heap. `output` may be empty.
  [[nodiscard]] HeapTensors find_in_heap(std::span<const std::byte> input, std::span<std::byte> output);
  /// publish(), which also tells the others where this rank's tensors are. Returns whose are in the heap.
  [[nodiscard]] InHeap publish(const HeapTensors& own);
  /// After a step that gave InHeap::kAll: every rank's tensors. They may be used until the next call.
  [[nodiscard]] std::span<const Tensors> map_heap_tensors();
  /// publish(), which throws Interrupted if a rank's tensors may have changed while they were used.
  void release_heap_tensors();

  [[nodiscard]] const Alarm& alarm() const { return alarm_; }

  /// `author` may be size(): the mailbox in which the leader reports what the other hosts said.
  [[nodiscard]] Mailbox& mailbox(int author, uint64_t sequence) const {
    return *reinterpret_cast<Mailbox*>(mailboxes_ +
                                       (2 * static_cast<size_t>(author) + sequence % 2) * mailbox_stride_);
  }

  /// Sets a counter that others wait for.
  void announce(std::atomic<uint64_t>& counter, uint64_t value) {
    counter.store(value);
    wake_sleepers(me_);
    wake_sleepers(kAnyone);
  }

  /// Waits until `peer` has announced at least `value`.
  void await(int peer, const std::atomic<uint64_t>& counter, uint64_t value) {
    if (counter.load() < value)
      wait_for(
          peer, [&] { return counter.load() >= value; }, [] {});
  }

  /// Waits for a condition that changes when `peer` (or kAnyone) announces something, or with wake().
  /// Throws Interrupted if it cannot come true any more.
  template <class Ready, class BeforeSleep>
  void wait_for(int peer, Ready ready, BeforeSleep before_sleep) {
    Backoff backoff(crowded_);
    if (crowded_ && shares_core_with(peer)) backoff.expect_peer_on_this_core();
    while (backoff.pause()) {
      if (ready()) return;
    }
    for (;;) {
      const Sleeper sleeper(*this, peer);
      // A rank may do its part and then leave, so look for the result after looking for the departure.
      const int missing = departed(peer);
      if (ready()) return;
      alarm_.throw_if_raised();
      if (missing != Interrupted::kNoPeer) throw Interrupted(missing, "it has left");
      before_sleep();
      sleeper.sleep();
    }
  }

  /// Makes wait_for() look again. Any thread.
  void wake() { flags_[me_].futex.wake(); }

  /// Tells the others that this rank will announce nothing more.
  void close();

  /// Room for one pointer per rank, for passing to the kernels.
  [[nodiscard]] std::span<const std::byte*> sources() { return sources_; }

 private:
  // Processors fetch cache lines in pairs.
  static constexpr size_t kApart = 128;

  /// In place of a peer: whichever rank is the last to arrive at the combining tree.
  static constexpr int kLastToArrive = -1;

  struct Header {
    alignas(kApart) std::atomic<uint64_t> step;  ///< The latest that has passed the combining tree.
    uint32_t votes;                              ///< In that step.
    /// One more than a rank that has taken its tensors back without waiting for the others, or 0.
    alignas(kApart) std::atomic<int> taken_back_by;
    std::atomic<bool> is_roomy;           ///< Some rank is not crowded.
    std::array<RankSet::Word, 16> cores;  ///< On which any crowded rank may run. It may just be bound.
  };
  struct RankFlags {
    alignas(kApart) std::atomic<uint64_t> step;
    std::array<HeapTensors, 2> in_heap;
    alignas(kApart) std::atomic<uint64_t> progress;
    alignas(kApart) Futex futex;
    alignas(kApart) std::atomic<int> core;  ///< One more than where it last waited, if crowded.
  };
  /// Where the parts of the segment begin.
  struct Offsets {
    Offsets(int ranks, size_t mailbox_stride);

    size_t set_stride;
    size_t flags;
    size_t nodes;
    size_t sets;
    size_t mailboxes;
    size_t boxes;
  };

  /// Counts this rank as asleep while it lives.
  class Sleeper {
   public:
    Sleeper(LocalGroup& local, int peer);
    Sleeper(const Sleeper&) = delete;
    Sleeper& operator=(const Sleeper&) = delete;
    ~Sleeper();
    void sleep() const;

   private:
    Futex& futex_;
    RankSet sleepers_;
    int me_;
  };

  template <class T>
  [[nodiscard]] T* at(size_t offset) const {
    return reinterpret_cast<T*>(mapping_->data() + offset);
  }
  [[nodiscard]] std::byte* box(int rank, uint64_t step) const {
    return boxes_ + (2 * static_cast<size_t>(rank) + step % 2) * box_bytes_;
  }
  /// Those that sleep until `peer`, which may be kAnyone or kLastToArrive, announces something.
  [[nodiscard]] RankSet sleepers(int peer) const {
    return {at<RankSet::Word>(offsets_.sets + (peer - kAnyone) * offsets_.set_stride), size_};
  }
  [[nodiscard]] RankSet closed() const { return sleepers(size_); }
  void wake_sleepers(int peer) const {
    sleepers(peer).for_each([this](int rank) { flags_[rank].futex.wake(); });
  }
  /// The barrier between two steps. Returns how many ranks' tensors are in the heap, if all have told.
  [[nodiscard]] int meet(bool is_in_heap);
  [[nodiscard]] int meet_in_tree(bool is_in_heap);
  void add_own_cores() const;
  /// A guess. For kAnyone, whether all other ranks do.
  [[nodiscard]] bool shares_core_with(int peer) const;
  /// The job rank of `peer` if it has left, or of any that has if `peer` is no rank.
  [[nodiscard]] int departed(int peer) const;

  std::vector<int> ranks_;
  int size_;
  int me_;
  bool crowded_;
  size_t box_bytes_;
  size_t mailbox_stride_;
  Offsets offsets_;
  Provider& provider_;
  Alarm& alarm_;
  std::shared_ptr<Mapping> mapping_;
  Header* header_;
  RankFlags* flags_;
  std::byte* mailboxes_;
  std::byte* boxes_;
  Alarm::Subscription subscription_;
  uint64_t step_ = 0;
  std::vector<const std::byte*> sources_;
  Heap::View view_;
  std::vector<Tensors> reached_;
};

}  // namespace roundel::collectives::shm
