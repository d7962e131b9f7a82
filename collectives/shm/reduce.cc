#include "collectives/shm/reduce.h"

#include <algorithm>
#include <cstdlib>

#include "collectives/kernels/reduce.h"
#include "collectives/scratch.h"

namespace roundel::collectives::shm {
namespace {

/// Cuts the tensor into chunks of one box, and each chunk into a share per rank.
///
/// In one step a rank stages the others' shares of a chunk, reduces its own share of the chunk before, and
/// collects the others' results for the chunk before that. Its result takes the place in its outbox that its
/// own share does not need.
class ShareReducer {
 public:
  ShareReducer(Node& node, const Reduction& reduction, const std::byte* input, std::byte* output,
               size_t count)
      : node_(node),
        reduction_(reduction),
        input_(input),
        output_(output),
        count_(count),
        input_size_(size_of(reduction.input)),
        output_size_(size_of(reduction.output)),
        stride_(Node::kBoxBytes / node.size() / kCacheLine * kCacheLine),
        chunk_(stride_ / std::max(input_size_, output_size_) * node.size()) {}

  void run() {
    const size_t chunks = divide_up(count_, chunk_);
    for (size_t step = 0; step <= chunks; ++step) {
      if (step >= 1) reduce_share(step - 1);
      if (step >= 2) collect(step - 2);
      if (step < chunks) stage(step);
      node_.publish();
    }
    collect(chunks - 1);
  }

 private:
  struct Share {
    size_t first;
    size_t count;
  };

  [[nodiscard]] Share share(size_t chunk, int rank) const {
    const size_t length = std::min(chunk_, count_ - chunk * chunk_);
    const size_t each =
        round_up(divide_up(length, node_.size()), kCacheLine / std::max(input_size_, output_size_));
    const size_t first = std::min(length, each * rank);
    return {chunk * chunk_ + first, std::min(each, length - first)};
  }

  void stage(size_t chunk) {
    for (int rank = 0; rank < node_.size(); ++rank) {
      if (rank == node_.me()) continue;
      const auto [first, count] = share(chunk, rank);
      copy_bytes(node_.outbox() + rank * stride_, input_ + first * input_size_, count * input_size_);
    }
  }

  void reduce_share(size_t chunk) {
    const int me = node_.me();
    const auto [first, count] = share(chunk, me);
    const auto sources = node_.sources();
    for (int rank = 0; rank < node_.size(); ++rank) sources[rank] = node_.inbox(rank) + me * stride_;
    sources[me] = input_ + first * input_size_;
    collectives::reduce(reduction_, sources, count, node_.outbox() + me * stride_,
                        output_ == nullptr ? nullptr : output_ + first * output_size_);
  }

  void collect(size_t chunk) {
    if (output_ == nullptr) return;
    for (int rank = 0; rank < node_.size(); ++rank) {
      if (rank == node_.me()) continue;
      const auto [first, count] = share(chunk, rank);
      copy_bytes(output_ + first * output_size_, node_.inbox(rank) + rank * stride_, count * output_size_);
    }
  }

  Node& node_;
  const Reduction& reduction_;
  const std::byte* input_;
  std::byte* output_;  ///< Null on a rank that receives nothing.
  size_t count_;
  size_t input_size_;
  size_t output_size_;
  size_t stride_;  ///< Bytes between shares in a box.
  size_t chunk_;   ///< Elements in a whole chunk.
};

// Between two ranks, sharing the work saves no traffic, so each receiver reduces everything itself.
void reduce_pair(Node& node, const Reduction& reduction, const std::byte* input, std::byte* output,
                 size_t count, bool sends) {
  const size_t input_size = size_of(reduction.input);
  static const size_t tune = getenv("CH") ? atoi(getenv("CH")) << 10 : Node::kBoxBytes;
  const size_t chunk = tune / input_size;
  for (size_t first = 0; first < count; first += chunk) {
    const size_t length = std::min(chunk, count - first);
    if (sends) copy_bytes(node.outbox(), input + first * input_size, length * input_size);
    node.publish();
    if (output == nullptr) continue;
    const auto sources = node.sources();
    sources[node.me()] = input + first * input_size;
    sources[1 - node.me()] = node.inbox(1 - node.me());
    collectives::reduce(reduction, sources, length, output + first * size_of(reduction.output));
  }
}

}  // namespace

void reduce(Node& node, const Reduction& reduction, const std::byte* input, std::byte* output, size_t count,
            Receivers receivers) {
  if (count == 0) return;
  const bool to_all = receivers == Receivers::kAll;
  if (!to_all && node.me() != 0) output = nullptr;
  static const bool pair = getenv("PAIR");
  if (node.size() == 1) {
    if (reduction.is_plain()) {
      copy_bytes(output, input, count * size_of(reduction.input));
    } else {
      convert(reduction, input, count, output);
    }
  } else if (node.size() == 2 && (pair || !to_all)) {
    reduce_pair(node, reduction, input, output, count, to_all || node.me() != 0);
  } else {
    ShareReducer(node, reduction, input, output, count).run();
  }
}

}  // namespace roundel::collectives::shm
