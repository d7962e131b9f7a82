#include "collectives/shm/copy.h"

#include <array>

#include "collectives/shm/exchange_buffers.h"

namespace roundel::collectives::shm {
namespace {

using InHeap = LocalGroup::InHeap;

// The first piece is copied in before anything is copied out, so short tensors want short pieces. Beside a
// network transfer that gain is nothing, while each piece costs ranks that share a core a switch.
size_t piece_bytes(const LocalGroup& local, size_t total) {
  if (local.has_remote_peers()) return LocalGroup::kBoxBytes;
  return std::clamp(round_up(total / 16, kCacheLine), LocalGroup::kBoxBytes / 8, LocalGroup::kBoxBytes);
}

/// Returns false, having written no output, if some rank's tensors are in the heap.
bool broadcast_staged(LocalGroup& local, const std::byte* input, std::byte* output, size_t bytes, int root) {
  const size_t piece = piece_bytes(local, bytes);
  for (size_t at = 0; at < bytes; at += piece) {
    const size_t length = std::min(piece, bytes - at);
    if (local.me() == root) copy_bytes(local.outbox(), input + at, length);
    if (local.publish(LocalGroup::HeapTensors{}) != InHeap::kNone) return false;
    copy_bytes(output + at, local.me() == root ? input + at : local.inbox(root), length);
  }
  return true;
}

template <class Byte>
std::span<Byte> piece_of(std::span<Byte> bytes, size_t at, size_t length) {
  return Slice{0, bytes.size()}.piece(at, length).of(bytes.data(), 1);
}

}  // namespace

void broadcast(LocalGroup& local, const std::byte* input, std::byte* output, size_t bytes, int root) {
  if (local.size() == 1 || bytes == 0) return copy_bytes(output, input, bytes);
  const LocalGroup::HeapTensors own = local.find_in_heap({local.me() == root ? input : output, bytes}, {});
  if (!own.found()) {
    if (broadcast_staged(local, input, output, bytes, root)) return;
  } else if (local.publish(own) == InHeap::kAll) {
    copy_bytes(output, local.map_heap_tensors()[root].input, bytes);
    return local.release_heap_tensors();
  }
  broadcast_staged(local, input, output, bytes, root);
}

void allgather(LocalGroup& local, const std::byte* input, std::byte* output,
               std::span<const size_t> offsets) {
  const int me = local.me();
  const auto part = [&](int rank) { return between(offsets, rank, rank + 1).of(output, 1); };
  const std::span<const std::byte> own(input, part(me).size());
  const size_t longest = longest_gap(offsets);
  if (local.size() == 1) return copy_bytes(part(0).data(), input, longest);
  if (local.size() == 2)
    return alltoall(local, std::array<SendRecv, 2>{{{own, part(0)}, {own, part(1)}}}, longest);

  for (size_t at = 0; at < longest; at += LocalGroup::kBoxBytes) {
    const std::span<const std::byte> sent = piece_of(own, at, LocalGroup::kBoxBytes);
    copy_bytes(local.outbox(), sent.data(), sent.size());
    local.publish();
    for (int rank = 0; rank < local.size(); ++rank) {
      const std::span<std::byte> to = piece_of(part(rank), at, LocalGroup::kBoxBytes);
      copy_bytes(to.data(), rank == me ? sent.data() : local.inbox(rank), to.size());
    }
  }
}

void alltoall(LocalGroup& local, std::span<const SendRecv> pairs, size_t longest) {
  const SendRecv& own = pairs[local.me()];
  if (local.size() == 1) return copy_bytes(own.in.data(), own.out.data(), own.in.size());
  ExchangeBuffers buffers(local);
  const size_t step = buffers.capacity();
  for (size_t at = 0;; at += step) {
    for (int peer = 0; peer < local.size(); ++peer) {
      if (peer == local.me()) continue;
      const auto& [out, in] = pairs[peer];
      buffers.take_and_put(peer, at == 0 ? in.first(0) : piece_of(in, at - step, step),
                           piece_of(out, at, step));
    }
    if (at >= longest) return;
    const std::span<const std::byte> kept = piece_of(own.out, at, step);
    copy_bytes(piece_of(own.in, at, step).data(), kept.data(), kept.size());
    buffers.swap();
  }
}

}  // namespace roundel::collectives::shm
