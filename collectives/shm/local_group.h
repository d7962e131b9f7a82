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
class LocalGroup {
 public:
  static constexpr size_t kBoxBytes = size_t{256} << 10;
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
  [[nodiscard]] bool has_remote_peers() const { return has_remote_peers_; }

  [[nodiscard]] std::byte* outbox() const { return box(me_, step_ + 1); }
  [[nodiscard]] std::byte* inbox(int from) const { return box(from, step_); }
  void publish();
  /// The next publish() waits for the network. Where cores are short, even yielding would delay that.
  void expect_long_wait() { long_wait_ = crowded_; }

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
    if (sleepers_->load() != 0) wake_sleepers();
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
    while (!long_wait_ && backoff.pause()) {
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

  struct RankFlags {
    alignas(kApart) std::atomic<uint64_t> step;
    std::array<HeapTensors, 2> in_heap;
    std::atomic<bool> has_taken_back;  ///< Its tensors, without waiting for the others.
    alignas(kApart) Futex futex;
    std::atomic<bool> closed;
  };

  /// Counts this rank as asleep while it lives.
  class Sleeper {
   public:
    Sleeper(LocalGroup& local, int peer);
    Sleeper(const Sleeper&) = delete;
    Sleeper& operator=(const Sleeper&) = delete;
    ~Sleeper();
    void sleep() const { local_.flags_[local_.me_].futex.sleep(tag_); }

   private:
    LocalGroup& local_;
    uint32_t tag_;
  };

  [[nodiscard]] std::byte* box(int rank, uint64_t step) const {
    return boxes_ + (2 * static_cast<size_t>(rank) + step % 2) * kBoxBytes;
  }
  [[nodiscard]] size_t boxes_offset() const;
  /// The job rank of `peer` if it has left, or of any that has for kAnyone.
  [[nodiscard]] int departed(int peer) const;
  void wake_sleepers();

  std::vector<int> ranks_;
  int size_;
  int me_;
  bool has_remote_peers_;
  bool crowded_;
  bool long_wait_ = false;
  size_t mailbox_stride_;
  Provider& provider_;
  Alarm& alarm_;
  std::shared_ptr<Mapping> mapping_;
  std::atomic<uint32_t>* sleepers_;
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
