#include "collectives/shm/copy.h"

#include <array>

#include "collectives/shm/exchange_buffers.h"
#include "collectives/shm/pipeline.h"

namespace roundel::collectives::shm {
namespace {

using InHeap = LocalGroup::InHeap;

constexpr size_t kGatheredPieceBytes = size_t{256} << 10;

/// Returns false, having written no output, if some rank's tensors are in the heap.
bool broadcast_staged(LocalGroup& local, const std::byte* input, std::byte* output, size_t bytes, int root) {
  const bool is_root = local.me() == root;
  const bool suits_chain = Pipeline::suits_chain(local, bytes);
  const Stores stores = stores_for(bytes);

  // Where all read from the root, the first piece rides on the step that opens the pipeline.
  const size_t head = suits_chain ? 0 : std::min(Pipeline::piece_bytes(local, bytes, false), bytes);
  if (is_root) copy_bytes(local.outbox(), input, head);
  if (local.publish(LocalGroup::HeapTensors{}) != InHeap::kNone) return false;
  copy_bytes(output, is_root ? input : local.inbox(root), head, stores);
  if (head == bytes) return true;
  const bool along_chain = suits_chain && local.have_a_core_each();
  const size_t piece = Pipeline::piece_bytes(local, bytes, along_chain);
  Pipeline pipeline(local);
  if (head != 0) pipeline.advance();

  for (size_t at = head; at < bytes; at += piece) {
    const size_t length = std::min(piece, bytes - at);
    const auto fill = [&](std::byte* slot) { copy_bytes(slot, input + at, length); };
    const auto drain = [&](const std::byte* from) { copy_bytes(output + at, from, length, stores); };
    pipeline.spread(root, along_chain, length, fill, drain);
    if (is_root) drain(input + at);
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

  const Stores stores = stores_for(offsets.back() - offsets.front() + longest);
  for (size_t at = 0; at < longest; at += kGatheredPieceBytes) {
    const std::span<const std::byte> sent = piece_of(own, at, kGatheredPieceBytes);
    copy_bytes(local.outbox(), sent.data(), sent.size());
    local.publish();
    // Each begins with another box, so that no cache serves all at once.
    for (int turn = 0; turn < local.size(); ++turn) {
      const int rank = (me + turn) % local.size();
      const std::span<std::byte> to = piece_of(part(rank), at, kGatheredPieceBytes);
      copy_bytes(to.data(), rank == me ? sent.data() : local.inbox(rank), to.size(), stores);
    }
  }
}

void alltoall(LocalGroup& local, std::span<const SendRecv> pairs, size_t longest) {
  const SendRecv& own = pairs[local.me()];
  if (local.size() == 1) return copy_bytes(own.in.data(), own.out.data(), own.in.size());
  size_t received = 0;
  for (const SendRecv& pair : pairs) received += pair.in.size();
  const Stores stores = stores_for(received + longest);
  ExchangeBuffers buffers(local, longest, stores);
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
    copy_bytes(piece_of(own.in, at, step).data(), kept.data(), kept.size(), stores);
    buffers.swap();
  }
}

}  // namespace roundel::collectives::shm
