#include "collectives/shm/reduce.h"

#include <algorithm>

#include "collectives/shm/chain.h"
#include "collectives/shm/exchange_buffers.h"
#include "collectives/shm/parts.h"
#include "collectives/shm/pipeline.h"
#include "collectives/slices.h"

namespace roundel::collectives::shm {
namespace {

using InHeap = LocalGroup::InHeap;

/// Cuts the tensors into chunks, and each chunk into a share per rank. A rank puts each peer's share of its
/// input in their exchange buffer, and gets the result back in it.
class ShareReducer {
 public:
  ShareReducer(LocalGroup& local, const Reduction& reduction, const Parts& parts)
      : local_(local),
        reduction_(reduction),
        parts_(parts),
        size_(parts.element_size()),
        stores_(parts.any_in_place() ? Stores::kCached : stores_for(2 * parts.bytes())),
        buffers_(local, divide_up(parts.bytes(), local.size()), stores_),
        chunk_(buffers_.capacity() / size_ * local.size()) {}

  /// Returns false, having written no output, if some rank's tensors are in the heap.
  [[nodiscard]] bool run() {
    const size_t count = parts_.whole().count;
    take_and_put(count, 0);
    if (buffers_.swap(LocalGroup::HeapTensors{}) != InHeap::kNone) return false;
    for (size_t chunk = 0;; chunk += chunk_) {
      parts_.for_each_run(share(chunk, local_.me()), chunk_,
                          [this](const Part& run, size_t at) { reduce_run(run, at * size_); });
      buffers_.swap();
      take_and_put(chunk, chunk + chunk_);
      if (chunk + chunk_ >= count) return true;
      buffers_.swap();
    }
  }

 private:
  /// Of the chunk that begins at element `chunk`.
  [[nodiscard]] Slice share(size_t chunk, int rank) const {
    return parts_.whole().piece(chunk, chunk_).share(rank, local_.size(), kCacheLine / size_);
  }

  void take_and_put(size_t finished, size_t next) {
    for (int turn = 1; turn < local_.size(); ++turn) {
      const int peer = (local_.me() + turn) % local_.size();
      take_and_put(peer, share(finished, peer), share(next, peer));
    }
  }

  void take_and_put(int peer, Slice results, Slice inputs) {
    for (size_t at = 0; at < std::max(results.count, inputs.count);) {
      const Part out = parts_.front(results.piece(at, results.count));
      const Part in = parts_.front(inputs.piece(at, inputs.count));
      const auto [fewer, more] = std::minmax(out.slice.count, in.slice.count);
      const size_t count = fewer == 0 ? more : fewer;
      buffers_.take_and_put(peer, {out.output, std::min(count, out.slice.count) * size_},
                            {in.input, std::min(count, in.slice.count) * size_}, at * size_);
      at += count;
    }
  }

  void reduce_run(const Part& run, size_t in_buffer) {
    const int me = local_.me();
    const auto sources = local_.sources();
    for (int rank = 0; rank < local_.size(); ++rank) {
      sources[rank] = rank == me ? run.input : buffers_.with(rank) + in_buffer;
    }
    const int next = (me + 1) % local_.size();
    std::byte* result = buffers_.with(next) + in_buffer;
    collectives::reduce(reduction_, sources, run.slice.count, run.output, result,
                        {.output = stores_, .prefetches_copy = true});
    for (int peer = 0; peer < local_.size(); ++peer) {
      if (peer != me && peer != next)
        copy_bytes(buffers_.with(peer) + in_buffer, result, run.slice.count * size_);
    }
  }

  LocalGroup& local_;
  const Reduction& reduction_;
  const Parts& parts_;
  size_t size_;
  Stores stores_;
  ExchangeBuffers buffers_;
  size_t chunk_;  ///< Elements in a whole chunk.
};

/// Returns as ShareReducer::run does.
bool reduce_staged(LocalGroup& local, const Reduction& reduction, std::span<const Part> tensors) {
  const Parts parts(tensors, size_of(reduction.input));
  if (!Pipeline::suits_chain(local, parts.bytes())) return ShareReducer(local, reduction, parts).run();
  if (local.publish(LocalGroup::HeapTensors{}) != InHeap::kNone) return false;
  if (!local.have_a_core_each()) return ShareReducer(local, reduction, parts).run();
  reduce_along_chain(local, reduction, parts);
  return true;
}

/// Each rank reads its share straight from the others' inputs, and writes the result into their outputs.
void reduce_where_it_lies(LocalGroup& local, const Reduction& reduction, Slice whole) {
  const size_t size = size_of(reduction.input);
  const size_t step = (size_t{64} << 10) / size;
  const Slice share = whole.share(local.me(), local.size(), kCacheLine / size);
  const std::span<const LocalGroup::Tensors> tensors = local.map_heap_tensors();
  const auto sources = local.sources();
  for (size_t at = 0; at < share.count; at += step) {
    local.alarm().throw_if_raised();
    const auto [first, count] = share.piece(at, step);
    const size_t offset = first * size;
    for (size_t rank = 0; rank < tensors.size(); ++rank) sources[rank] = tensors[rank].input + offset;
    std::byte* result = tensors[0].output + offset;
    collectives::reduce(reduction, sources, count, result, tensors[1].output + offset);
    for (size_t rank = 2; rank < tensors.size(); ++rank)
      copy_bytes(tensors[rank].output + offset, result, count * size);
  }
  local.release_heap_tensors();
}

void reduce_alone(const Reduction& reduction, const std::byte* input, std::byte* output, size_t count) {
  if (reduction.is_plain()) return copy_bytes(output, input, count * size_of(reduction.input));
  convert(reduction, input, count, output);
}

}  // namespace

void reduce(LocalGroup& local, const Reduction& reduction, const std::byte* input, std::byte* output,
            size_t count) {
  if (count == 0) return;
  if (local.size() == 1) return reduce_alone(reduction, input, output, count);
  const size_t bytes = count * size_of(reduction.input);
  const Part whole{input, output, {0, count}};

  // The first step also tells whose tensors are in the heap. It is wasted only if some are and some are not.
  const LocalGroup::HeapTensors own = local.find_in_heap({input, bytes}, {output, bytes});
  if (!own.found()) {
    if (reduce_staged(local, reduction, {&whole, 1})) return;
  } else if (local.publish(own) == InHeap::kAll) {
    return reduce_where_it_lies(local, reduction, whole.slice);
  }
  reduce_staged(local, reduction, {&whole, 1});
}

void reduce_parts(LocalGroup& local, const Reduction& reduction, std::span<const Part> parts) {
  // No rank shares tensors in the heap here.
  reduce_staged(local, reduction, parts);
}

void reduce_scatter(LocalGroup& local, const Reduction& reduction, const std::byte* input, std::byte* output,
                    std::span<const size_t> offsets) {
  if (local.size() == 1) return reduce_alone(reduction, input, output, offsets[1]);
  const size_t size = size_of(reduction.input);
  const size_t longest = longest_gap(offsets);
  ExchangeBuffers buffers(local, longest * size, Stores::kCached);
  const size_t step = buffers.capacity() / size;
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
