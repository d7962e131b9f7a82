#include "runtime/generation/gpu.h"

#include <algorithm>

#include "collectives/nccl/plan.h"
#include "common/concat.h"
#include "runtime/support/environment.h"

namespace roundel::runtime {
namespace {

namespace nccl = collectives::nccl;

std::chrono::seconds seconds_variable(const char* name, std::chrono::seconds fallback) {
  constexpr uint64_t kYear = uint64_t{365} * 24 * 3600;
  const uint64_t seconds = number_variable(name, fallback.count());
  if (seconds == 0) refuse(name, " is 0; give it at least 1 second");
  return std::chrono::seconds(std::min(seconds, kYear));
}

}  // namespace

Gpu::Settings Gpu::settings_from_environment() {
  const GpuExecutor::Settings defaults;
  return {{seconds_variable("ROUNDEL_NCCL_TIMEOUT", defaults.timeout),
           seconds_variable("ROUNDEL_NCCL_ABORT_TIMEOUT", defaults.abort_timeout)},
          number_variable("HOROVOD_ENABLE_ASYNC_COMPLETION", 0) != 0};
}

void Gpu::admit(Operation& operation) {
  GpuPart& part = operation.gpu;
  if (abort_state_.ended()) throw abort_state_.failure_of(name_of(operation.kind()));
  const nccl::Device& device = open(part.index).device();
  if (part.index != index_) {
    throw Failure(Failure::Kind::kUnsupported, "the tensor is on GPU ", part.index,
                  ", but this worker uses GPU ", index_,
                  "; keep a worker's tensors on one GPU, and start a worker for each");
  }
  for (size_t i = 0; i < operation.buffers.size(); ++i) {
    const TensorType& type = operation.description.tensors[i];
    const Buffers& buffers = operation.buffers[i];
    if (!type.on_gpu || type.count() == 0) continue;
    if (buffers.input != nullptr && (buffers.rows != 0 || !leaves_rows_open(operation.kind()))) {
      device.check_memory(buffers.input, "input");
    }
    if (buffers.output != nullptr && buffers.output != buffers.input)
      device.check_memory(buffers.output, "output");
  }
  for (void* stream : part.streams) part.ready.push_back(device.mark(stream));
  ++admitted_;
  const bool asks_for_launch =
      operation.completion == Completion::kAtLaunch || operation.completion == Completion::kOnStream;
  part.holds_own_streams = operation.completion != Completion::kOnStream;
  part.finishes_at_launch =
      asks_for_launch || (operation.completion == Completion::kDefault && settings_.finishes_at_launch);
  // An elastic job must abort, and its vote keeps the garbage out of commits.
  part.forbids_abort = asks_for_launch && !is_elastic_;
}

void Gpu::synchronize() {
  GpuExecutor* executor = executor_.load();
  if (executor != nullptr && !executor->await_launched())
    throw abort_state_.failure_of("an operation on the GPU");
}

Gpu::GpuExecutor& Gpu::executor() {
  if (GpuExecutor* executor = executor_.load()) return *executor;
  return open(agent_.topology().rank_info().local_rank % nccl::count_devices());
}

Gpu::GpuExecutor& Gpu::open(int index) {
  if (GpuExecutor* executor = executor_.load()) return *executor;
  const std::lock_guard lock(opening_);
  if (owned_) return *owned_;
  GpuExecutor::Hooks hooks{
      [this](const std::string& key, const std::string& id) { agent_.publish_id(key, id); },
      [this](const std::string& key) { return agent_.fetch_id(key); },
      [this] { abort_state_.on_current_exception(); }, [this] { abort_state_.before_gpu_abort(); },
      [this](bool has_aborted) {
        is_stuck_ = true;
        agent_.report_stuck(has_aborted);
      }};
  owned_ = GpuExecutor::start(nccl::open_device(index, nccl::staging_bytes(fusion_threshold_), is_elastic_),
                              settings_.executor, std::move(hooks));
  agent_.report_gpu(settings_.executor.abort_timeout);
  index_ = index;
  executor_.store(owned_.get());
  if (abort_state_.ended()) wind_down();
  return *owned_;
}

void Gpu::drain() {
  if (GpuExecutor* executor = executor_.load()) executor->drain();
}

void Gpu::wind_down() {
  GpuExecutor* executor = executor_.load();
  if (executor == nullptr) return;
  if (abort_state_.alarm().raised()) return executor->interrupt();
  executor->hurry();
}

void Gpu::stop() {
  if (GpuExecutor* executor = executor_.load()) executor->stop();
}

}  // namespace roundel::runtime
