#include "runtime/engine/execution/executor.h"

#include <algorithm>
#include <array>
#include <tuple>
#include <utility>

#include "collectives/algorithms/algorithms.h"
#include "common/concat.h"
#include "runtime/engine/execution/copies.h"
#include "runtime/engine/execution/exchanges.h"
#include "runtime/engine/execution/reductions.h"

namespace roundel::runtime {

using collectives::InlinePayload;

// Fusing costs two copies and saves a transfer's fixed cost, which is under a microsecond in shared memory
// and a round trip per host over TCP. Within a host, a batch should also stay in cache.
void Executor::set_fusion(uint64_t threshold, bool fuse_groups_with_others) {
  const size_t hosts = space_.layout().hosts();
  space_.batch_limit = std::min<uint64_t>(threshold, hosts == 1 ? size_t{256} << 10 : hosts << 21);
  space_.item_limit = std::min<uint64_t>(threshold, hosts == 1 ? size_t{32} << 10 : hosts << 18);
  if (space_.is_permuted()) space_.item_limit = 0;
  threshold_ = threshold;
  fuse_groups_with_others_ = fuse_groups_with_others;
}

bool Executor::run_if_all_agree(uint64_t digest, const Operations& operations) {
  const InlinePayload inlined = operations.size() == 1 ? inliner_.payload(*operations[0]) : InlinePayload{};
  if (!space_.group.exchange(digest, inlined)) return false;
  const bool has_gathered = inlined.kind == InlinePayload::Kind::kGather;
  if (has_gathered ? inliner_.finish_gathered(*operations[0]) : inlined.kind != InlinePayload::Kind::kNone)
    return true;
  space_.has_gathered = has_gathered;
  run(operations);
  return true;
}

void Executor::run(const Operations& operations, Trace* trace) {
  space_.trace = trace;
  items_.clear();
  for (const Operation* operation : operations) missed_ += operation->stand_in ? 1 : 0;
  for (Operation* operation : operations) list_items(*operation);
  space_.gpu = gpu_run_.get();
  run_items();
  if (!gpu_run_) return;
  // An allocator may wait for the whole GPU, and so for another set's kernel. No proposal of ours may hold
  // that kernel back on another rank meanwhile.
  const auto allocates = [](const Operation* operation) {
    return operation->kind() == Kind::kAllgather || operation->kind() == Kind::kAlltoall;
  };
  if (std::ranges::any_of(operations, allocates)) space_.group.exchange(0);
  gpu_run_->reserve_launch(space_.group);
}

void Executor::list_items(Operation& operation) {
  const Description& description = operation.description;
  const bool open_rows = leaves_rows_open(operation.kind());
  if (operation.kind() == Kind::kJoin) finish_join(operation);
  if (operation.kind() == Kind::kDestroy && has_used_gpu_) begin_gpu_run().disband();
  if (open_rows && description.has_scalar()) {
    operation.failure.emplace(
        Failure::Kind::kMismatch,
        concat(description.title(), " has a scalar, which has no rows; give it the shape [1]"));
    return;
  }
  if (description.has_gpu_tensor()) begin_gpu_run().add(operation);
  for (size_t index = 0; index < description.tensors.size(); ++index) {
    items_.push_back({&operation, index, open_rows ? 0 : description.tensors[index].bytes(), operation.key});
  }
}

GpuRun& Executor::begin_gpu_run() {
  if (!gpu_run_) gpu_run_ = std::make_unique<GpuRun>(gpu_->executor(), group_info_, threshold_);
  has_used_gpu_ = true;
  return *gpu_run_;
}

void Executor::disband() {
  if (!has_used_gpu_) return;
  begin_gpu_run().disband();
  gpu_run_->reserve_launch(space_.group);
}

void Executor::run_items() {
  const auto kin = [this](const Item& item) {
    const Operation& operation = *item.operation;
    const bool apart = item.terms().alone != 0 || (!fuse_groups_with_others_ && operation.buffers.size() > 1);
    return std::make_tuple(std::cref(item.terms()), item.type().on_gpu, item.type().element,
                           operation.partial, apart ? operation.key : 0);
  };
  const auto space = [&](const Item& item) {
    return std::make_tuple(item.bytes > space_.item_limit, item.key, item.index);
  };
  // The canonical order, which also makes neighbours of the tensors that can be fused.
  const auto by_kin = [&](const Item& a, const Item& b) { return kin(a) < kin(b); };
  if (!std::is_sorted(items_.begin(), items_.end(), by_kin)) std::sort(items_.begin(), items_.end(), by_kin);
  for (auto first = items_.begin(); first != items_.end();) {
    const auto last =
        std::find_if(first + 1, items_.end(), [&](const Item& item) { return kin(item) != kin(*first); });
    std::sort(first, last, [&](const Item& a, const Item& b) { return space(a) < space(b); });
    run_alike({first, last});
    first = last;
  }
}

void Executor::run_alike(Items items) {
  switch (items[0].terms().kind) {
    case Kind::kAllreduce: return run_allreduces(space_, items);
    case Kind::kReducescatter: return run_reducescatters(space_, items);
    case Kind::kBroadcast: return run_broadcasts(space_, items);
    case Kind::kAllgather: return run_allgathers(space_, items);
    case Kind::kAllgatherInto: return run_allgathers_into(space_, items);
    case Kind::kReduce: return run_reduces(space_, items);
    case Kind::kGather:
    case Kind::kScatter: return run_rooted(space_, items);
    case Kind::kAlltoall:
    case Kind::kAlltoallInto: return run_alltoalls(space_, items);
    default: throw std::logic_error("this kind of operation has no tensors");
  }
}

// The last to join has missed the fewest operations, and so has the newest weights. Of several such, it has
// waited least. That needs no common clock, if all look at theirs right after an exchange, but a rank that is
// off its core just then seems to have waited longer.
void Executor::finish_join(const Operation& join) {
  space_.group.exchange(0);
  const std::array<uint64_t, 2> own{std::exchange(missed_, 0), join.waited(Clock::now())};
  const std::vector<uint64_t> all = collectives::gather_numbers(space_.group, own);
  const auto lead_of = [&](size_t member) { return std::pair(all[2 * member], all[2 * member + 1]); };
  int last = 0;
  for (int member = 1; member < space_.layout().size(); ++member) {
    if (lead_of(member) < lead_of(last)) last = member;
  }
  if (join.last_to_join != nullptr) *join.last_to_join = space_.layout().rank(last);
}

}  // namespace roundel::runtime
