#include "collectives/shm/copy.h"

#include <array>

#include "collectives/shm/trays.h"

namespace roundel::collectives::shm {
namespace {

using Offers = Node::Offers;

// The first piece is copied in before anything is copied out, so short tensors want short pieces. Beside a
// network transfer that gain is nothing, while each piece costs ranks that share a core a switch.
size_t piece_bytes(const Node& node, size_t total) {
  if (node.has_remote_peers()) return Node::kBoxBytes;
  return std::clamp(round_up(total / 16, kCacheLine), Node::kBoxBytes / 8, Node::kBoxBytes);
}

/// Returns false, having written no output, if some rank made an offer.
bool broadcast_staged(Node& node, const std::byte* input, std::byte* output, size_t bytes, int root) {
  const size_t piece = piece_bytes(node, bytes);
  for (size_t at = 0; at < bytes; at += piece) {
    const size_t length = std::min(piece, bytes - at);
    if (node.me() == root) copy_bytes(node.outbox(), input + at, length);
    if (node.publish(Node::Offer{}) != Offers::kNone) return false;
    copy_bytes(output + at, node.me() == root ? input + at : node.inbox(root), length);
  }
  return true;
}

template <class Byte>
std::span<Byte> piece_of(std::span<Byte> bytes, size_t at, size_t length) {
  return Slice{0, bytes.size()}.piece(at, length).of(bytes.data(), 1);
}

}  // namespace

void broadcast(Node& node, const std::byte* input, std::byte* output, size_t bytes, int root) {
  if (node.size() == 1 || bytes == 0) return copy_bytes(output, input, bytes);
  const Node::Offer offer = node.offer({node.me() == root ? input : output, bytes}, {});
  if (!offer.made()) {
    if (broadcast_staged(node, input, output, bytes, root)) return;
  } else if (node.publish(offer) == Offers::kAll) {
    copy_bytes(output, node.reach_offers()[root].input, bytes);
    return node.publish();
  }
  broadcast_staged(node, input, output, bytes, root);
}

void allgather(Node& node, const std::byte* input, std::byte* output, std::span<const size_t> offsets) {
  const int me = node.me();
  const auto part = [&](int rank) { return between(offsets, rank, rank + 1).of(output, 1); };
  const std::span<const std::byte> own(input, part(me).size());
  const size_t longest = longest_gap(offsets);
  if (node.size() == 1) return copy_bytes(part(0).data(), input, longest);
  if (node.size() == 2)
    return alltoall(node, std::array<Trade, 2>{{{own, part(0)}, {own, part(1)}}}, longest);

  for (size_t at = 0; at < longest; at += Node::kBoxBytes) {
    const std::span<const std::byte> sent = piece_of(own, at, Node::kBoxBytes);
    copy_bytes(node.outbox(), sent.data(), sent.size());
    node.publish();
    for (int rank = 0; rank < node.size(); ++rank) {
      const std::span<std::byte> to = piece_of(part(rank), at, Node::kBoxBytes);
      copy_bytes(to.data(), rank == me ? sent.data() : node.inbox(rank), to.size());
    }
  }
}

void alltoall(Node& node, std::span<const Trade> trades, size_t longest) {
  const Trade& own = trades[node.me()];
  if (node.size() == 1) return copy_bytes(own.in.data(), own.out.data(), own.in.size());
  Trays trays(node);
  const size_t step = trays.capacity();
  for (size_t at = 0;; at += step) {
    for (int peer = 0; peer < node.size(); ++peer) {
      if (peer == node.me()) continue;
      const auto& [out, in] = trades[peer];
      trays.turn_over(peer, at == 0 ? in.first(0) : piece_of(in, at - step, step), piece_of(out, at, step));
    }
    if (at >= longest) return;
    const std::span<const std::byte> kept = piece_of(own.out, at, step);
    copy_bytes(piece_of(own.in, at, step).data(), kept.data(), kept.size());
    trays.swap();
  }
}

}  // namespace roundel::collectives::shm
