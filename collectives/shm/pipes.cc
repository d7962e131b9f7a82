#include "collectives/shm/pipes.h"

#include <algorithm>
#include <bit>

#include "collectives/scratch.h"

namespace roundel::collectives::shm {
namespace {

size_t ring_bytes_for(size_t ranks) {
  return std::clamp<size_t>(std::bit_floor((size_t{256} << 20) / (ranks * ranks)), 16 << 10, 512 << 10);
}

}  // namespace

Pipes::Pipes(const Layout& world, Provider& provider, Alarm& alarm)
    : size_(world.local_size()),
      me_(world.local_index()),
      first_rank_(world.leader(world.host())),
      ring_bytes_(ring_bytes_for(size_)),
      alarm_(alarm),
      mapping_(size_ == 1 ? std::make_shared<Mapping>(rings_offset())
                          : provider.segment("pipes", rings_offset() + ring_bytes_ * size_ * size_, size_)),
      ends_(reinterpret_cast<End*>(mapping_->data())),
      counters_(reinterpret_cast<Counters*>(ends_ + size_)),
      rings_(mapping_->data() + rings_offset()),
      subscription_(alarm, futex()),
      known_read_(size_) {}

size_t Pipes::rings_offset() const {
  return round_up((sizeof(End) + sizeof(Counters) * size_) * size_, 4096);
}

// In pieces, so that the reader copies one out while the writer copies the next in.
size_t Pipes::piece(uint64_t position, size_t bytes) const {
  return std::min({bytes, ring_bytes_ / 8, ring_bytes_ - position % ring_bytes_});
}

bool Pipes::has_left(int peer) const {
  return ends_[peer].closed.load() || alarm_.departed(first_rank_ + peer);
}

size_t Pipes::send(int peer, const std::byte* data, size_t bytes) {
  Counters& counters = counters_[pipe(me_, peer)];
  const uint64_t written = counters.written.load(std::memory_order_relaxed);
  size_t length = piece(written, bytes);
  if (written + length > known_read_[peer] + ring_bytes_) known_read_[peer] = counters.read.load();
  length = std::min(length, known_read_[peer] + ring_bytes_ - written);
  if (length == 0) {
    if (bytes != 0 && has_left(peer)) throw Interrupted(first_rank_ + peer, "it has left");
    return 0;
  }
  copy_bytes(rings_ + pipe(me_, peer) * ring_bytes_ + written % ring_bytes_, data, length);
  counters.written.store(written + length);
  ends_[peer].futex.wake();
  return length;
}

size_t Pipes::receive(int peer, std::byte* data, size_t bytes) {
  Counters& counters = counters_[pipe(peer, me_)];
  const uint64_t read = counters.read.load(std::memory_order_relaxed);
  // A rank may write and then leave, so look for the bytes after looking for the departure.
  const bool is_gone = has_left(peer) || ends_[me_].closed.load();
  const size_t length = piece(read, std::min(bytes, counters.written.load() - read));
  if (length == 0) {
    if (bytes != 0 && is_gone) throw Interrupted(first_rank_ + peer, "it has left");
    return 0;
  }
  copy_bytes(data, rings_ + pipe(peer, me_) * ring_bytes_ + read % ring_bytes_, length);
  counters.read.store(read + length);
  ends_[peer].futex.wake();
  return length;
}

void Pipes::close() {
  ends_[me_].closed.store(true);
  for (int peer = 0; peer < size_; ++peer) ends_[peer].futex.wake();
}

}  // namespace roundel::collectives::shm
