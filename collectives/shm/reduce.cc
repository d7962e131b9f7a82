#include "collectives/shm/reduce.h"

#include <algorithm>

#include "collectives/kernels/reduce.h"
#include "collectives/scratch.h"

namespace roundel::collectives::shm {
namespace {

// A tray, with its part of the input and of the output, stays in a core's own cache.
constexpr size_t kMostTrayBytes = size_t{64} << 10;

/// Cuts the tensor into chunks, and each chunk into a share per rank.
///
/// A rank's box has a tray for each peer, on which it puts that peer's share of its input. The peer reduces
/// the share and returns the result on the same tray, from which the rank takes it while loading the next
/// chunk. So a cache line carries data each time it moves between cores. With separate buffers for the two
/// directions, every line also makes an empty trip back, which took up to 2.7 times as long.
class ShareReducer {
 public:
  ShareReducer(Node& node, const Reduction& reduction, const std::byte* input, std::byte* output,
               size_t count, Receivers receivers)
      : node_(node),
        reduction_(reduction),
        input_(input),
        output_(output),
        count_(count),
        to_all_(receivers == Receivers::kAll),
        input_size_(size_of(reduction.input)),
        output_size_(size_of(reduction.output)),
        tray_bytes_(std::min(kMostTrayBytes, Node::kBoxBytes / (node.size() - 1) / kCacheLine * kCacheLine)),
        chunk_(tray_bytes_ / std::max(input_size_, output_size_) * node.size()) {}

  void run() {
    for (size_t first = 0; first < count_; first += chunk_) {
      turn_over(first == 0 ? count_ : first - chunk_, first);
      node_.publish();
      reduce_share(first);
      node_.publish();
    }
    turn_over((count_ - 1) / chunk_ * chunk_, count_);
  }

 private:
  struct Share {
    size_t first;
    size_t count;
  };

  /// Of the chunk that begins at element `chunk`. The one that begins at the tensor's end is empty.
  [[nodiscard]] Share share(size_t chunk, int rank) const {
    const size_t length = std::min(chunk_, count_ - chunk);
    const size_t per_line = kCacheLine / std::max(input_size_, output_size_);
    const size_t each = round_up(divide_up(length, node_.size()), per_line);
    const size_t first = std::min(length, each * rank);
    return {chunk + first, std::min(each, length - first)};
  }

  [[nodiscard]] size_t tray_offset(int owner, int peer) const {
    return (peer < owner ? peer : peer - 1) * tray_bytes_;
  }

  /// Takes the results of one chunk off this rank's trays, and puts the inputs of the next on them.
  void turn_over(size_t finished, size_t next) {
    for (int peer = 0; peer < node_.size(); ++peer) {
      if (peer == node_.me()) continue;
      std::byte* tray = node_.outbox() + tray_offset(node_.me(), peer);
      const std::byte* results = to_all_ ? tray : node_.inbox(peer);
      const Share taken = share(finished, peer);
      const Share put = share(next, peer);
      const size_t to_take = output_ == nullptr ? 0 : taken.count * output_size_;
      const size_t to_put = put.count * input_size_;
      const size_t both = to_all_ ? std::min(to_take, to_put) : 0;
      const std::byte* from = input_ + put.first * input_size_;
      if (to_take != 0) {
        std::byte* to = output_ + taken.first * output_size_;
        replace(to, tray, from, both);
        copy_bytes(to + both, results + both, to_take - both);
      }
      copy_bytes(tray + both, from + both, to_put - both);
    }
  }

  void reduce_share(size_t chunk) {
    const int me = node_.me();
    const auto [first, count] = share(chunk, me);
    const auto tray_of = [&](int peer) { return node_.inbox(peer) + tray_offset(peer, me); };
    const auto sources = node_.sources();
    for (int rank = 0; rank < node_.size(); ++rank) {
      sources[rank] = rank == me ? input_ + first * input_size_ : tray_of(rank);
    }
    // A result for the leader alone may be wider than its inputs, so it does not go back on a tray.
    std::byte* result = output_ == nullptr ? node_.outbox() : output_ + first * output_size_;
    const int next = (me + 1) % node_.size();
    collectives::reduce(reduction_, sources, count, result, to_all_ ? tray_of(next) : nullptr);
    for (int peer = 0; to_all_ && peer < node_.size(); ++peer) {
      if (peer != me && peer != next) copy_bytes(tray_of(peer), result, count * output_size_);
    }
  }

  Node& node_;
  const Reduction& reduction_;
  const std::byte* input_;
  std::byte* output_;  ///< Null on a rank that receives nothing.
  size_t count_;
  bool to_all_;
  size_t input_size_;
  size_t output_size_;
  size_t tray_bytes_;
  size_t chunk_;  ///< Elements in a whole chunk.
};

// With one follower, sharing the work would only add traffic.
void reduce_into_leader_of_two(Node& node, const Reduction& reduction, const std::byte* input,
                               std::byte* output, size_t count) {
  const size_t input_size = size_of(reduction.input);
  const size_t chunk = Node::kBoxBytes / input_size;
  for (size_t first = 0; first < count; first += chunk) {
    const size_t length = std::min(chunk, count - first);
    if (node.me() == 1) copy_bytes(node.outbox(), input + first * input_size, length * input_size);
    node.publish();
    if (node.me() == 1) continue;
    const std::array<const std::byte*, 2> sources{input + first * input_size, node.inbox(1)};
    collectives::reduce(reduction, sources, length, output + first * size_of(reduction.output));
  }
}

}  // namespace

void reduce(Node& node, const Reduction& reduction, const std::byte* input, std::byte* output, size_t count,
            Receivers receivers) {
  if (count == 0) return;
  if (receivers == Receivers::kLeader && node.me() != 0) output = nullptr;
  if (node.size() == 1 && reduction.is_plain()) {
    copy_bytes(output, input, count * size_of(reduction.input));
  } else if (node.size() == 1) {
    convert(reduction, input, count, output);
  } else if (node.size() == 2 && receivers == Receivers::kLeader) {
    reduce_into_leader_of_two(node, reduction, input, output, count);
  } else {
    ShareReducer(node, reduction, input, output, count, receivers).run();
  }
}

}  // namespace roundel::collectives::shm
