#include "collectives/shm/reduce.h"

#include <algorithm>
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

/// Cuts the tensors into chunks, and each chunk into a share per rank. A rank puts each peer's share of its
/// input on their tray, and gets the result back on it.
class ShareReducer {
 public:
  /// `parts` take the place of the task's input and output.
  ShareReducer(Node& node, const Task& task, std::span<const Part> parts)
      : node_(node),
        task_(task),
        parts_(parts),
        trays_(node),
        chunk_(trays_.capacity() / task.widest() * node.size()) {}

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

  /// As many of the slice's first elements as lie in one part.
  [[nodiscard]] Part front(Slice slice) const {
    if (slice.count == 0) return {};
    const Part& part = *std::partition_point(
        parts_.begin(), parts_.end() - 1, [&](const Part& each) { return each.place.end() <= slice.first; });
    const size_t skipped = slice.first - part.place.first;
    return {part.input + skipped * task_.input_size,
            part.output == nullptr ? nullptr : part.output + skipped * task_.output_size,
            slice.within(part.place)};
  }

  void turn_over(size_t finished, size_t next) {
    for (int peer = 0; peer < node_.size(); ++peer) {
      if (peer == node_.me()) continue;
      const Slice results = share(finished, peer);
      if (!task_.to_all && task_.output != nullptr) {
        copy_bytes(front(results).output, node_.inbox(peer), results.count * task_.output_size);
      }
      turn_over(peer, task_.to_all ? results : Slice{}, share(next, peer));
    }
  }

  void turn_over(int peer, Slice results, Slice inputs) {
    const size_t size = task_.input_size;
    for (size_t at = 0; at < std::max(results.count, inputs.count);) {
      const Part out = front(results.piece(at, results.count));
      const Part in = front(inputs.piece(at, inputs.count));
      const auto [fewer, more] = std::minmax(out.place.count, in.place.count);
      const size_t count = fewer == 0 ? more : fewer;
      trays_.turn_over(peer, {out.output, std::min(count, out.place.count) * size},
                       {in.input, std::min(count, in.place.count) * size}, at * size);
      at += count;
    }
  }

  void reduce_share(size_t chunk) {
    const Slice mine = share(chunk, node_.me());
    for (size_t at = 0; at < mine.count;) {
      const Part part = front(mine.piece(at, mine.count));
      reduce_part(part, at * task_.input_size);
      at += part.place.count;
    }
  }

  void reduce_part(const Part& part, size_t on_tray) {
    const int me = node_.me();
    const auto sources = node_.sources();
    for (int rank = 0; rank < node_.size(); ++rank) {
      sources[rank] = rank == me ? part.input : trays_.with(rank) + on_tray;
    }
    // A result for the leader alone may be wider than its inputs, so it does not go back on a tray.
    std::byte* result = part.output == nullptr ? node_.outbox() : part.output;
    const int next = (me + 1) % node_.size();
    const size_t count = part.place.count;
    collectives::reduce(task_.reduction, sources, count, result,
                        task_.to_all ? trays_.with(next) + on_tray : nullptr);
    for (int peer = 0; task_.to_all && peer < node_.size(); ++peer) {
      if (peer != me && peer != next)
        copy_bytes(trays_.with(peer) + on_tray, result, count * task_.output_size);
    }
  }

  Node& node_;
  const Task& task_;
  std::span<const Part> parts_;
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
  if (node.size() == 2 && !task.to_all) return reduce_into_leader_of_two(node, task);
  const Part whole{task.input, task.output, {0, task.count}};
  return ShareReducer(node, task, {&whole, 1}).run();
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

void reduce_parts(Node& node, const Reduction& reduction, std::span<const Part> parts) {
  const Task task{reduction, nullptr, nullptr, parts.back().place.end(), true};
  // No rank makes an offer here.
  (void)ShareReducer(node, task, parts).run();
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
