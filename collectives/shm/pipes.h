#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "collectives/layout.h"
#include "collectives/provider.h"
#include "collectives/wait/alarm.h"

namespace roundel::collectives::shm {

/// A ring buffer from each of a host's ranks to each other, for point-to-point messages. One that is never
/// used takes no memory. Peers are local indices. One thread at a time, apart from futex().
class Pipes {
 public:
  /// `world` has all ranks of the job.
  Pipes(const Layout& world, Provider& provider, Alarm& alarm);

  /// As a Link's: each returns how many bytes it moved, and throws Interrupted if none ever will.
  [[nodiscard]] size_t send(int peer, const std::byte* data, size_t bytes);
  [[nodiscard]] size_t receive(int peer, std::byte* data, size_t bytes);

  /// Peers read what has been sent, and then the end. So does this rank, of what they have sent so far.
  void close();

  /// Woken when a peer has written or read, and by the alarm.
  [[nodiscard]] Futex& futex() const { return ends_[me_].futex; }

 private:
  static constexpr size_t kApart = 128;

  struct alignas(kApart) End {
    Futex futex;
    std::atomic<bool> closed;
  };
  /// Bytes since the beginning.
  struct Counters {
    alignas(kApart) std::atomic<uint64_t> written;
    alignas(kApart) std::atomic<uint64_t> read;
  };

  [[nodiscard]] size_t pipe(int from, int to) const { return static_cast<size_t>(to) * size_ + from; }
  [[nodiscard]] size_t rings_offset() const;
  [[nodiscard]] size_t piece(uint64_t position, size_t bytes) const;
  [[nodiscard]] bool has_left(int peer) const;

  int size_;
  int me_;
  int first_rank_;
  size_t ring_bytes_;
  const Alarm& alarm_;
  std::shared_ptr<Mapping> mapping_;
  End* ends_;
  Counters* counters_;
  std::byte* rings_;
  Alarm::Subscription subscription_;
  std::vector<uint64_t> known_read_;  ///< By each peer. Looking again would move a cache line.
};

}  // namespace roundel::collectives::shm
