#include "runtime/elastic/transfer.h"

#include <algorithm>
#include <array>
#include <utility>

#include "collectives/scratch.h"
#include "runtime/engine/own_operations.h"

namespace roundel::runtime {
namespace {

constexpr size_t kStagingBytes = 16 << 20;

}  // namespace

void Transfer::prepare(Need need, int gpu, int source) {
  enum : uint64_t { kKnowsGpu = 4 };
  source_ = source;
  Context& context = worker_.context();
  gpu_ = context.gpu().index();
  if (gpu_ < 0) gpu_ = worker_.gpu_history.gpu;
  if (gpu_ < 0) gpu_ = gpu;
  const uint64_t own = static_cast<uint64_t>(need) | (gpu_ >= 0 ? kKnowsGpu : uint64_t{0});
  const std::vector<uint64_t> all = gather_all(*context.sets().engine(0), "receivers", {&own, 1});
  receivers_.clear();
  any_differs_ = false;
  for (size_t rank = 0; rank < all.size(); ++rank) {
    const auto theirs = static_cast<Need>(all[rank] & ~kKnowsGpu);
    if (theirs == Need::kAll) receivers_.push_back(static_cast<int>(rank));
    any_differs_ = any_differs_ || theirs == Need::kDifferences;
  }
  // A guess at a rank's GPU would bind it to that one.
  uses_nccl_ =
      all.size() > 1 && std::ranges::all_of(all, [](uint64_t each) { return (each & kKnowsGpu) != 0; });
  if (!uses_nccl_) return;

  const Clock::time_point began = Clock::now();
  if (!staging_.holds(kStagingBytes)) staging_.allocate(kStagingBytes, Buffer::Kind::kDevice, gpu_);
  for (const auto& [id, engine] : context.sets().engines()) {
    std::array<uint64_t, 2> has{id == 0 || worker_.gpu_history.sets.contains(id), engine->has_communicator()};
    reduce_numbers(*engine, "communicator", ReduceOp::kMax, has);
    if (has[0] > has[1]) connect(*engine);
  }
  worker_.gpu_history.nccl_time += Clock::now() - began;
}

// NCCL connects an algorithm's peers, and allocates for it, at its first use: trees for little, rings for
// much.
void Transfer::connect(Engine& engine) {
  for (const int64_t count : {1, 1 << 19}) {
    run_on_gpu(engine, worker_.context().gpu(), "connect", {.kind = Kind::kAllreduce, .op = ReduceOp::kMax},
               {DataType::kInt64, {count}, true}, staging_.data(), gpu_);
  }
}

void Transfer::run(Snapshot& snapshot, size_t gpu_bytes, bool has_trained) {
  if (receivers_.empty()) return;
  Context& context = worker_.context();
  const int rank = context.topology().rank();
  const Buffer* buffer = nullptr;
  ProcessSets::Ranks ranks = receivers_;
  ranks.insert(std::ranges::lower_bound(ranks, source_), source_);
  context.sets().among(std::move(ranks), [&](Engine& engine) {
    std::string index = checkpoint::encode_index(snapshot.index());
    broadcast_text(engine, "index", index, source_);
    if (rank != source_) {
      snapshot.lay_out(checkpoint::decode_index(index));
      pool_.provide(snapshot, {gpu_bytes, gpu_, has_trained});
    }
    broadcast_bytes(engine, "state", snapshot.host_contents(), source_);
    buffer = &snapshot.gpu_buffer();
    if (!uses_nccl_) send_gpu_buffer(engine, buffer, gpu_bytes);
  });
  if (!uses_nccl_ || gpu_bytes == 0) return;

  // The others pass it on and drop it. A communicator without them would take longer to make.
  Engine& world = *context.sets().engine(0);
  send_gpu_buffer(world, buffer, gpu_bytes);
  // It is garbage if any rank has aborted, and such a rank does not vote.
  uint64_t nothing = 0;
  reduce_numbers(world, "transferred", ReduceOp::kMax, {&nothing, 1});
}

// `buffer` is null on a rank that neither sends nor receives.
void Transfer::send_gpu_buffer(Engine& engine, const Buffer* buffer, size_t bytes) {
  Context& context = worker_.context();
  const bool sends = context.topology().rank() == source_;
  const int gpu = uses_nccl_ ? gpu_ : GpuPart::kNone;
  collectives::Scratch on_host;
  for (size_t at = 0; at < bytes; at += kStagingBytes) {
    const size_t length = std::min(kStagingBytes, bytes - at);
    std::byte* piece = uses_nccl_ ? staging_.data() : on_host.reserve(length);
    if (sends) buffer->copy({piece, buffer->data() + at, length}, gpu);
    if (uses_nccl_) {
      run_on_gpu(engine, context.gpu(), "gpu state", {.root = source_, .kind = Kind::kBroadcast},
                 {DataType::kUint8, {static_cast<int64_t>(length)}, true}, piece, gpu);
    } else {
      broadcast_bytes(engine, "gpu state", {piece, length}, source_);
    }
    if (!sends && buffer != nullptr) buffer->copy({buffer->data() + at, piece, length}, gpu);
  }
}

std::chrono::milliseconds Transfer::take_nccl_time() {
  return std::chrono::duration_cast<std::chrono::milliseconds>(
      std::exchange(worker_.gpu_history.nccl_time, {}));
}

}  // namespace roundel::runtime
