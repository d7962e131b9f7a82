#include "runtime/engine/rounds.h"

#include <array>

#include "collectives/algorithms/algorithms.h"

namespace roundel::runtime {
namespace {

using collectives::InlinePayload;

}  // namespace

Rounds::Rounds(collectives::Layout layout, const std::string& label, collectives::Provider& provider,
               collectives::Alarm& alarm, const Settings& settings)
    : traits_(settings.traits),
      group_(std::move(layout), label, provider, alarm, settings.crowded),
      negotiator_(group_, *traits_),
      executor_(group_, settings.gpu, *traits_),
      timeline_(settings.timeline),
      recorded_(settings.expects_timeline) {
  std::array<uint64_t, 2> common{settings.fusion_threshold, settings.fuse_groups_with_others};
  auto* bytes = reinterpret_cast<std::byte*>(common.data());
  const collectives::Reduction smallest{DataType::kUint64, DataType::kUint64, collectives::Operator::kMin};
  if (!group_.exchange(collectives::kDataProtocol,
                       {InlinePayload::Kind::kReduce, bytes, bytes, common.size(), smallest})) {
    throw Failure(Failure::Kind::kMismatch,
                  "ranks use different releases of libroundel; install one on all hosts");
  }
  executor_.set_fusion(common[0], common[1] != 0);
  if (traits_->is_reproducible) group_.make_reproducible();
}

bool Rounds::run_if_all_agree(const Operations& pending) {
  if (recording()) {
    // A digest that equals no other rank's makes all negotiate, and so learn that their times are wanted.
    group_.exchange(group_.layout().me());
    return false;
  }
  uint64_t digest = 0;
  for (const Operation* operation : pending) digest += operation->hash;
  return executor_.run_if_all_agree(digest, pending);
}

const Operations& Rounds::negotiate_and_run(const Operations& pending) {
  const Clock::time_point opened = Clock::now();
  const Negotiator::Decision& decision = negotiator_.negotiate(pending, recording());
  recorded_.store(decision.recorded, std::memory_order_relaxed);
  if (decision.recorded) {
    run_recorded(decision.to_run, opened);
  } else {
    executor_.run(decision.to_run);
  }
  return decision.settled;
}

void Rounds::run_recorded(const Operations& operations, Clock::time_point opened) {
  const collectives::Layout& layout = group_.layout();
  Trace trace{layout.ranks(), layout.hosts() > 1, opened, Clock::now(), operations, {}, {}};
  trace.group = traits_->name;
  for (const Operation* operation : operations) trace.waited.push_back(operation->waited(trace.agreed));
  trace.waited = collectives::gather_numbers(group_, trace.waited);
  if (!recording()) return executor_.run(operations);
  executor_.run(operations, &trace);
  if (executor_.gpu_run()) record_later(*executor_.gpu_run(), trace);
  timeline_->record(trace);
}

// Takes the run's operations out of the trace, into one of their own.
void Rounds::record_later(GpuRun& run, Trace& trace) {
  Trace later = trace;
  later.opens_round = false;
  for (size_t i = 0; i < trace.operations.size(); ++i) {
    const Operation& operation = *trace.operations[i];
    const bool on_gpu = !operation.stand_in && !operation.failure && operation.description.has_gpu_tensor();
    (on_gpu ? trace : later).operations[i] = nullptr;
  }
  run.on_success = [timeline = timeline_,
                    later = std::move(later)](const GpuRun::GpuExecutor::WorkResult& result) mutable {
    const Trace::Span span{Trace::Phase::kNccl, result.launched, Clock::now()};
    for (const Operation* operation : later.operations) {
      for (size_t index = 0; operation != nullptr && index < operation->buffers.size(); ++index) {
        if (operation->description.tensors[index].on_gpu) later.spans[{operation, index}].push_back(span);
      }
    }
    timeline->record(later);
  };
}

}  // namespace roundel::runtime
