#include "collectives/shm/chain.h"

#include <array>

#include "collectives/kernels/reduce.h"
#include "collectives/shm/pipeline.h"

namespace roundel::collectives::shm {
namespace {

// Partial results are made in a block that stays in the first-level cache, and copied to their slot.
constexpr size_t kChainBlockBytes = size_t{16} << 10;

/// `before` is null on the first rank, and `after` on the last, which writes the run's output instead.
void fold_run(const Reduction& reduction, const Part& run, const std::byte* before, std::byte* after) {
  alignas(kCacheLine) std::array<std::byte, kChainBlockBytes> block;
  const Reduction first = reduction.first();
  const size_t count = run.slice.count;
  const std::byte* own = run.input;
  if (!first.is_plain()) {
    convert(first, own, count, block.data());
    own = block.data();
  }
  const std::array sources{before, own};
  if (after == nullptr) return collectives::reduce(reduction.last(), sources, count, run.output);
  if (before != nullptr) {
    collectives::reduce(reduction.middle(), sources, count, block.data());
    own = block.data();
  }
  copy_bytes(after, own, count * size_of(first.output));
}

void fold_forwards(LocalGroup& local, Pipeline& pipeline, const Reduction& reduction, const Parts& parts) {
  const int me = local.me();
  const size_t size = size_of(working_type(reduction.input));
  const size_t step = Pipeline::piece_bytes(local, parts.bytes(), true) / size;
  for (size_t first = 0; first < parts.whole().count; first += step) {
    const std::byte* before = me > 0 ? pipeline.receive(me - 1) : nullptr;
    std::byte* after = me + 1 < local.size() ? pipeline.claim(me + 1, me + 1) : nullptr;
    parts.for_each_run(parts.whole().piece(first, step), kChainBlockBytes / size,
                       [&](const Part& run, size_t at) {
                         fold_run(reduction, run, before == nullptr ? nullptr : before + at * size,
                                  after == nullptr ? nullptr : after + at * size);
                       });
    pipeline.advance();
  }
}

// A rank hears from the next only once that has read all partial results, so the slots are free again.
void spread_backwards(LocalGroup& local, Pipeline& pipeline, const Parts& parts) {
  const size_t size = parts.element_size();
  const size_t step = Pipeline::piece_bytes(local, parts.bytes(), true) / size;
  const Stores stores = stores_for(2 * parts.bytes());
  for (size_t first = 0; first < parts.whole().count; first += step) {
    const Slice piece = parts.whole().piece(first, step);
    const auto fill = [&](std::byte* slot) {
      parts.for_each_run(piece, step, [&](const Part& run, size_t at) {
        copy_bytes(slot + at * size, run.output, run.slice.count * size);
      });
    };
    const auto drain = [&](const std::byte* slot) {
      parts.for_each_run(piece, step, [&](const Part& run, size_t at) {
        copy_bytes(run.output, slot + at * size, run.slice.count * size, stores);
      });
    };
    pipeline.spread(local.size() - 1, true, piece.count * size, fill, drain);
  }
}

}  // namespace

void reduce_along_chain(LocalGroup& local, const Reduction& reduction, const Parts& parts) {
  Pipeline pipeline(local);
  fold_forwards(local, pipeline, reduction, parts);
  spread_backwards(local, pipeline, parts);
}

}  // namespace roundel::collectives::shm
