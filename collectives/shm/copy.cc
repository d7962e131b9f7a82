#include "collectives/shm/copy.h"

#include <algorithm>

#include "collectives/scratch.h"

namespace roundel::collectives::shm {
namespace {

// The first piece is copied in before anything is copied out, so short tensors want short pieces.
size_t piece_bytes(size_t total) {
  return std::clamp(round_up(total / 16, kCacheLine), Node::kBoxBytes / 8, Node::kBoxBytes);
}

}  // namespace

void broadcast(Node& node, const std::byte* input, std::byte* output, size_t bytes, int root) {
  if (node.size() == 1) return copy_bytes(output, input, bytes);
  const size_t piece = piece_bytes(bytes);
  for (size_t at = 0; at < bytes; at += piece) {
    const size_t length = std::min(piece, bytes - at);
    if (node.me() == root) copy_bytes(node.outbox(), input + at, length);
    node.publish();
    copy_bytes(output + at, node.me() == root ? input + at : node.inbox(root), length);
  }
}

void allgather(Node& node, const std::byte* input, std::byte* output, std::span<const size_t> offsets) {
  const int me = node.me();
  if (node.size() == 1) return copy_bytes(output + offsets[0], input, offsets[1] - offsets[0]);
  size_t longest = 0;
  for (int rank = 0; rank < node.size(); ++rank)
    longest = std::max(longest, offsets[rank + 1] - offsets[rank]);

  for (size_t at = 0; at < longest; at += Node::kBoxBytes) {
    const auto length = [&](int rank) {
      const size_t total = offsets[rank + 1] - offsets[rank];
      return std::min(Node::kBoxBytes, total - std::min(total, at));
    };
    if (length(me) != 0) {
      copy_bytes(node.outbox(), input + at, length(me));
      copy_bytes(output + offsets[me] + at, input + at, length(me));
    }
    node.publish();
    for (int rank = 0; rank < node.size(); ++rank) {
      if (rank != me && length(rank) != 0)
        copy_bytes(output + offsets[rank] + at, node.inbox(rank), length(rank));
    }
  }
}

}  // namespace roundel::collectives::shm
