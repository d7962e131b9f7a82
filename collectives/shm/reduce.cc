#include "collectives/shm/reduce.h"

#include <algorithm>
#include <array>

#include "collectives/shm/exchange_buffers.h"
#include "collectives/slices.h"

namespace roundel::collectives::shm {
namespace {

using InHeap = LocalGroup::InHeap;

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
/// input in their exchange buffer, and gets the result back in it.
class ShareReducer {
 public:
  /// `parts` take the place of the task's input and output.
  ShareReducer(LocalGroup& local, const Task& task, std::span<const Part> parts)
      : local_(local),
        task_(task),
        parts_(parts),
        buffers_(local),
        chunk_(buffers_.capacity() / task.widest() * local.size()) {}

  /// Returns false, having written no output, if some rank's tensors are in the heap.
  [[nodiscard]] bool run() {
    take_and_put(task_.count, 0);
    if (buffers_.swap(LocalGroup::HeapTensors{}) != InHeap::kNone) return false;
    for (size_t chunk = 0;; chunk += chunk_) {
      reduce_share(chunk);
      buffers_.swap();
      take_and_put(chunk, chunk + chunk_);
      if (chunk + chunk_ >= task_.count) return true;
      buffers_.swap();
    }
  }

 private:
  /// Of the chunk that begins at element `chunk`.
  [[nodiscard]] Slice share(size_t chunk, int rank) const {
    return Slice{0, task_.count}.piece(chunk, chunk_).share(rank, local_.size(), kCacheLine / task_.widest());
  }

  /// As many of the slice's first elements as lie in one part.
  [[nodiscard]] Part front(Slice slice) const {
    if (slice.count == 0) return {};
    const Part& part = *std::partition_point(
        parts_.begin(), parts_.end() - 1, [&](const Part& each) { return each.slice.end() <= slice.first; });
    const size_t skipped = slice.first - part.slice.first;
    return {part.input + skipped * task_.input_size,
            part.output == nullptr ? nullptr : part.output + skipped * task_.output_size,
            slice.within(part.slice)};
  }

  void take_and_put(size_t finished, size_t next) {
    for (int peer = 0; peer < local_.size(); ++peer) {
      if (peer == local_.me()) continue;
      const Slice results = share(finished, peer);
      if (!task_.to_all && task_.output != nullptr) {
        copy_bytes(front(results).output, local_.inbox(peer), results.count * task_.output_size);
      }
      take_and_put(peer, task_.to_all ? results : Slice{}, share(next, peer));
    }
  }

  void take_and_put(int peer, Slice results, Slice inputs) {
    const size_t size = task_.input_size;
    for (size_t at = 0; at < std::max(results.count, inputs.count);) {
      const Part out = front(results.piece(at, results.count));
      const Part in = front(inputs.piece(at, inputs.count));
      const auto [fewer, more] = std::minmax(out.slice.count, in.slice.count);
      const size_t count = fewer == 0 ? more : fewer;
      buffers_.take_and_put(peer, {out.output, std::min(count, out.slice.count) * size},
                            {in.input, std::min(count, in.slice.count) * size}, at * size);
      at += count;
    }
  }

  void reduce_share(size_t chunk) {
    const Slice mine = share(chunk, local_.me());
    for (size_t at = 0; at < mine.count;) {
      const Part part = front(mine.piece(at, mine.count));
      reduce_part(part, at * task_.input_size);
      at += part.slice.count;
    }
  }

  void reduce_part(const Part& part, size_t in_buffer) {
    const int me = local_.me();
    const auto sources = local_.sources();
    for (int rank = 0; rank < local_.size(); ++rank) {
      sources[rank] = rank == me ? part.input : buffers_.with(rank) + in_buffer;
    }
    // A result for the leader alone may be wider than its inputs, so it does not go back in the buffer.
    std::byte* result = part.output == nullptr ? local_.outbox() : part.output;
    const int next = (me + 1) % local_.size();
    const size_t count = part.slice.count;
    collectives::reduce(task_.reduction, sources, count, result,
                        task_.to_all ? buffers_.with(next) + in_buffer : nullptr);
    for (int peer = 0; task_.to_all && peer < local_.size(); ++peer) {
      if (peer != me && peer != next)
        copy_bytes(buffers_.with(peer) + in_buffer, result, count * task_.output_size);
    }
  }

  LocalGroup& local_;
  const Task& task_;
  std::span<const Part> parts_;
  ExchangeBuffers buffers_;
  size_t chunk_;  ///< Elements in a whole chunk.
};

/// With one follower, sharing the work would only add traffic. Returns as ShareReducer::run does.
bool reduce_into_leader_of_two(LocalGroup& local, const Task& task) {
  const size_t chunk = LocalGroup::kBoxBytes / task.input_size;
  for (size_t first = 0; first < task.count; first += chunk) {
    const size_t length = std::min(chunk, task.count - first);
    const std::byte* input = task.input + first * task.input_size;
    if (local.me() == 1) copy_bytes(local.outbox(), input, length * task.input_size);
    if (local.publish(LocalGroup::HeapTensors{}) != InHeap::kNone) return false;
    if (local.me() == 1) continue;
    const std::array<const std::byte*, 2> sources{input, local.inbox(1)};
    collectives::reduce(task.reduction, sources, length, task.output + first * task.output_size);
  }
  return true;
}

bool reduce_staged(LocalGroup& local, const Task& task) {
  if (local.size() == 2 && !task.to_all) return reduce_into_leader_of_two(local, task);
  const Part whole{task.input, task.output, {0, task.count}};
  return ShareReducer(local, task, {&whole, 1}).run();
}

/// Each rank reads its share straight from the others' inputs, and writes the result into their outputs.
void reduce_where_it_lies(LocalGroup& local, const Task& task) {
  constexpr size_t kBlockBytes = size_t{64} << 10;
  const Slice share = Slice{0, task.count}.share(local.me(), local.size(), kCacheLine / task.widest());
  const std::span<const LocalGroup::Tensors> tensors = local.map_heap_tensors();
  const size_t receivers = task.to_all ? tensors.size() : 1;
  const auto sources = local.sources();
  for (size_t at = 0; at < share.count; at += kBlockBytes / task.widest()) {
    local.alarm().throw_if_raised();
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
  local.release_heap_tensors();
}

void reduce_alone(const Reduction& reduction, const std::byte* input, std::byte* output, size_t count) {
  if (reduction.is_plain()) return copy_bytes(output, input, count * size_of(reduction.input));
  convert(reduction, input, count, output);
}

}  // namespace

void reduce(LocalGroup& local, const Reduction& reduction, const std::byte* input, std::byte* output,
            size_t count, Receivers receivers) {
  if (count == 0) return;
  if (local.size() == 1) return reduce_alone(reduction, input, output, count);
  const bool to_all = receivers == Receivers::kAll;
  const Task task{reduction, input, to_all || local.me() == 0 ? output : nullptr, count, to_all};

  // The first step also tells whose tensors are in the heap. It is wasted only if some are and some are not.
  const LocalGroup::HeapTensors own = local.find_in_heap(
      {input, count * task.input_size}, {task.output, task.output == nullptr ? 0 : count * task.output_size});
  if (!own.found()) {
    if (reduce_staged(local, task)) return;
  } else if (local.publish(own) == InHeap::kAll) {
    return reduce_where_it_lies(local, task);
  }
  reduce_staged(local, task);
}

void reduce_parts(LocalGroup& local, const Reduction& reduction, std::span<const Part> parts) {
  const Task task{reduction, nullptr, nullptr, parts.back().slice.end(), true};
  // No rank shares tensors in the heap here.
  (void)ShareReducer(local, task, parts).run();
}

void reduce_scatter(LocalGroup& local, const Reduction& reduction, const std::byte* input, std::byte* output,
                    std::span<const size_t> offsets) {
  if (local.size() == 1) return reduce_alone(reduction, input, output, offsets[1]);
  ExchangeBuffers buffers(local);
  const size_t size = size_of(reduction.input);
  const size_t step = buffers.capacity() / size;
  const size_t longest = longest_gap(offsets);
  const auto sources = local.sources();
  for (size_t at = 0; at < longest; at += step) {
    const auto piece = [&](int rank) {
      return between(offsets, rank, rank + 1).piece(at, step).of(input, size);
    };
    for (int peer = 0; peer < local.size(); ++peer) {
      if (peer != local.me()) buffers.take_and_put(peer, {}, piece(peer));
    }
    buffers.swap();
    const std::span<const std::byte> own = piece(local.me());
    if (own.empty()) continue;
    for (int rank = 0; rank < local.size(); ++rank)
      sources[rank] = rank == local.me() ? own.data() : buffers.with(rank);
    collectives::reduce(reduction, sources, own.size() / size, output + at * size);
  }
}

}  // namespace roundel::collectives::shm
