#include "collectives/shm/reduce.h"

#include <array>

#include "collectives/shm/trays.h"
#include "collectives/slices.h"

namespace roundel::collectives::shm {
namespace {

using Offers = Node::Offers;

struct Task {
  const Reduction& reduction;
  const std::byte* input;
  std::byte* output;  ///< Null on a rank that receives nothing.
  size_t count;
  bool to_all;
  size_t input_size = size_of(reduction.input);
  size_t output_size = size_of(reduction.output);

  [[nodiscard]] size_t widest() const { return std::max(input_size, output_size); }
};

/// Cuts the tensor into chunks, and each chunk into a share per rank. A rank puts each peer's share of its
/// input on their tray, and gets the result back on it.
class ShareReducer {
 public:
  ShareReducer(Node& node, const Task& task)
      : node_(node), task_(task), trays_(node), chunk_(trays_.capacity() / task.widest() * node.size()) {}

  /// Returns false, having written no output, if some rank made an offer.
  [[nodiscard]] bool run() {
    turn_over(task_.count, 0);
    if (trays_.swap(Node::Offer{}) != Offers::kNone) return false;
    for (size_t chunk = 0;; chunk += chunk_) {
      reduce_share(chunk);
      trays_.swap();
      turn_over(chunk, chunk + chunk_);
      if (chunk + chunk_ >= task_.count) return true;
      trays_.swap();
    }
  }

 private:
  /// Of the chunk that begins at element `chunk`.
  [[nodiscard]] Slice share(size_t chunk, int rank) const {
    return Slice{0, task_.count}.piece(chunk, chunk_).share(rank, node_.size(), kCacheLine / task_.widest());
  }

  void turn_over(size_t finished, size_t next) {
    for (int peer = 0; peer < node_.size(); ++peer) {
      if (peer == node_.me()) continue;
      const Slice result = task_.output == nullptr ? Slice{} : share(finished, peer);
      const std::span<std::byte> taken = result.of(task_.output, task_.output_size);
      if (!task_.to_all) copy_bytes(taken.data(), node_.inbox(peer), taken.size());
      trays_.turn_over(peer, task_.to_all ? taken : taken.first(0),
                       share(next, peer).of(task_.input, task_.input_size));
    }
  }

  void reduce_share(size_t chunk) {
    const int me = node_.me();
    const auto [first, count] = share(chunk, me);
    const auto sources = node_.sources();
    for (int rank = 0; rank < node_.size(); ++rank) {
      sources[rank] = rank == me ? task_.input + first * task_.input_size : trays_.with(rank);
    }
    // A result for the leader alone may be wider than its inputs, so it does not go back on a tray.
    std::byte* result = task_.output == nullptr ? node_.outbox() : task_.output + first * task_.output_size;
    const int next = (me + 1) % node_.size();
    collectives::reduce(task_.reduction, sources, count, result, task_.to_all ? trays_.with(next) : nullptr);
    for (int peer = 0; task_.to_all && peer < node_.size(); ++peer) {
      if (peer != me && peer != next) copy_bytes(trays_.with(peer), result, count * task_.output_size);
    }
  }

  Node& node_;
  const Task& task_;
  Trays trays_;
  size_t chunk_;  ///< Elements in a whole chunk.
};

/// With one follower, sharing the work would only add traffic. Returns as ShareReducer::run does.
bool reduce_into_leader_of_two(Node& node, const Task& task) {
  const size_t chunk = Node::kBoxBytes / task.input_size;
  for (size_t first = 0; first < task.count; first += chunk) {
    const size_t length = std::min(chunk, task.count - first);
    const std::byte* input = task.input + first * task.input_size;
    if (node.me() == 1) copy_bytes(node.outbox(), input, length * task.input_size);
    if (node.publish(Node::Offer{}) != Offers::kNone) return false;
    if (node.me() == 1) continue;
    const std::array<const std::byte*, 2> sources{input, node.inbox(1)};
    collectives::reduce(task.reduction, sources, length, task.output + first * task.output_size);
  }
  return true;
}

bool reduce_staged(Node& node, const Task& task) {
  return node.size() == 2 && !task.to_all ? reduce_into_leader_of_two(node, task)
                                          : ShareReducer(node, task).run();
}

/// Each rank reads its share straight from the others' inputs, and writes the result into their outputs.
void reduce_where_it_lies(Node& node, const Task& task) {
  constexpr size_t kBlockBytes = size_t{64} << 10;
  const Slice share = Slice{0, task.count}.share(node.me(), node.size(), kCacheLine / task.widest());
  const std::span<const Node::Tensors> tensors = node.reach_offers();
  const size_t receivers = task.to_all ? tensors.size() : 1;
  const auto sources = node.sources();
  for (size_t at = 0; at < share.count; at += kBlockBytes / task.widest()) {
    node.alarm().throw_if_raised();
    const auto [first, count] = share.piece(at, kBlockBytes / task.widest());
    const size_t offset = first * task.output_size;
    for (size_t rank = 0; rank < tensors.size(); ++rank)
      sources[rank] = tensors[rank].input + first * task.input_size;
    std::byte* result = tensors[0].output + offset;
    collectives::reduce(task.reduction, sources, count, result,
                        receivers > 1 ? tensors[1].output + offset : nullptr);
    for (size_t rank = 2; rank < receivers; ++rank)
      copy_bytes(tensors[rank].output + offset, result, count * task.output_size);
  }
  node.publish();
}

void reduce_alone(const Reduction& reduction, const std::byte* input, std::byte* output, size_t count) {
  if (reduction.is_plain()) return copy_bytes(output, input, count * size_of(reduction.input));
  convert(reduction, input, count, output);
}

}  // namespace

void reduce(Node& node, const Reduction& reduction, const std::byte* input, std::byte* output, size_t count,
            Receivers receivers) {
  if (count == 0) return;
  if (node.size() == 1) return reduce_alone(reduction, input, output, count);
  const bool to_all = receivers == Receivers::kAll;
  const Task task{reduction, input, to_all || node.me() == 0 ? output : nullptr, count, to_all};

  // The first step also tells whose tensors are in the heap. It is wasted only if some are and some are not.
  const Node::Offer offer = node.offer({input, count * task.input_size},
                                       {task.output, task.output == nullptr ? 0 : count * task.output_size});
  if (!offer.made()) {
    if (reduce_staged(node, task)) return;
  } else if (node.publish(offer) == Offers::kAll) {
    return reduce_where_it_lies(node, task);
  }
  reduce_staged(node, task);
}

void reduce_scatter(Node& node, const Reduction& reduction, const std::byte* input, std::byte* output,
                    std::span<const size_t> offsets) {
  if (node.size() == 1) return reduce_alone(reduction, input, output, offsets[1]);
  Trays trays(node);
  const size_t size = size_of(reduction.input);
  const size_t step = trays.capacity() / size;
  const size_t longest = longest_gap(offsets);
  const auto sources = node.sources();
  for (size_t at = 0; at < longest; at += step) {
    const auto piece = [&](int rank) {
      return between(offsets, rank, rank + 1).piece(at, step).of(input, size);
    };
    for (int peer = 0; peer < node.size(); ++peer) {
      if (peer != node.me()) trays.turn_over(peer, {}, piece(peer));
    }
    trays.swap();
    const std::span<const std::byte> own = piece(node.me());
    if (own.empty()) continue;
    for (int rank = 0; rank < node.size(); ++rank)
      sources[rank] = rank == node.me() ? own.data() : trays.with(rank);
    collectives::reduce(reduction, sources, own.size() / size, output + at * size);
  }
}

}  // namespace roundel::collectives::shm
