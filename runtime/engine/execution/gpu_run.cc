#include "runtime/engine/execution/gpu_run.h"

#include <algorithm>

#include "collectives/algorithms/algorithms.h"

namespace roundel::runtime {

void GpuRun::add(Operation& operation) {
  if (operation.stand_in) return;
  work_.finishes_at_launch =
      operation.gpu.finishes_at_launch && (operations_.empty() || work_.finishes_at_launch);
  work_.forbids_abort = work_.forbids_abort || operation.gpu.forbids_abort;
  operations_.push_back(&operation);
  work_.after.insert(work_.after.end(), operation.gpu.ready.begin(), operation.gpu.ready.end());
}

void GpuRun::add_output(const Buffers& buffers) {
  executor_.device().check_memory(buffers.output, "allocator's output");
  if (std::count(allocated_on_.begin(), allocated_on_.end(), buffers.stream) == 0)
    allocated_on_.push_back(buffers.stream);
}

void GpuRun::reserve_launch(collectives::Group& group) {
  for (void* stream : allocated_on_) work_.after.push_back(executor_.device().mark(stream));
  work_.steps = plan_.finish();
  reservation_.emplace(executor_, work_.group);
  auto* number = reinterpret_cast<std::byte*>(&reservation_->number);
  collectives::allreduce(group, {DataType::kUint64, DataType::kUint64, collectives::Operator::kMax}, number,
                         number, 1);
}

bool GpuRun::submit(GpuExecutor::Finish finish) {
  return reservation_->submit(std::move(work_), [first = std::move(on_success), finish = std::move(finish)](
                                                    const GpuExecutor::WorkResult& result) {
    if (first && result.succeeded()) first(result);
    finish(result);
  });
}

void take_gpu_result(Operation& operation, const GpuRun::GpuExecutor::WorkResult& result,
                     const std::function<Failure()>& failure) {
  using enum GpuRun::GpuExecutor::WorkResult::Kind;
  operation.gpu.handed_over = false;
  operation.gpu.done = result.event;
  if (result.succeeded()) return;
  const Failure cause = failure();
  operation.failure = cause;
  if (result.kind == kAborted) return;
  operation.failure.emplace(cause.kind(), cause.what(),
                            result.kind == kStuck
                                ? ". NCCL's abort did not end within ROUNDEL_NCCL_ABORT_TIMEOUT"
                                : ". NCCL is left waiting, to keep garbage from the program's streams",
                            ", so the GPU may still use this operation's tensors, and this worker must end");
}

}  // namespace roundel::runtime
