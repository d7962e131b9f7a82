#include <deque>
#include <thread>

#include "collectives/nccl/cuda/communicators.h"
#include "collectives/nccl/cuda/driver.h"
#include "collectives/nccl/cuda/pass_kernel.h"
#include "collectives/nccl/memory.h"
#include "common/failure.h"

namespace roundel::collectives::nccl {
namespace {

class CudaDevice final : public Device {
 public:
  CudaDevice(int index, size_t staging_bytes)
      : index_(index),
        memory_(allocate(index, staging_bytes, "fusion, which HOROVOD_FUSION_THRESHOLD lowers")),
        staging_(memory_.get(), staging_bytes) {
    const OnDevice on(index_);
    int lowest = 0;
    int highest = 0;
    check(cudaDeviceGetStreamPriorityRange(&lowest, &highest), "make a stream");
    check(cudaStreamCreateWithPriority(&stream_, cudaStreamNonBlocking, highest), "make a stream");
  }

  [[nodiscard]] std::span<std::byte> staging() const override { return staging_; }

  void check_memory(const void* memory, const char* role) const override {
    const OnDevice on(index_);
    cudaPointerAttributes found{};
    check(cudaPointerGetAttributes(&found, memory), "look up a tensor's memory");
    if (found.type == cudaMemoryTypeUnregistered)
      refuse("the ", role, " is said to be on a GPU, but is in ordinary memory; use ROUNDEL_CPU");
    if (found.type == cudaMemoryTypeDevice && found.device != index_) {
      refuse("the ", role, " is said to be on GPU ", index_, ", but is on GPU ", found.device,
             "; correct its device_index");
    }
  }

  [[nodiscard]] SharedEvent mark(void* stream) const override {
    if (stream == cudaStreamPerThread) {
      throw Failure(Failure::Kind::kUnsupported,
                    "cudaStreamPerThread means another stream on each thread that serves the operation; make "
                    "a stream for the tensor");
    }
    return std::make_shared<CudaEvent>(index_, static_cast<cudaStream_t>(stream));
  }

  void attach() override {
    // An init that finds no current device would leave the thread inside a group.
    check(cudaSetDevice(index_), "use the worker's GPU");
    // Otherwise a query here would spoil a graph that the program is capturing on another thread.
    cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    check(cudaThreadExchangeStreamCaptureMode(&mode), "use the worker's GPU");
  }

  [[nodiscard]] bool is_connected(const GroupInfo& group) const override { return communicators_.has(group); }
  [[nodiscard]] std::string make_id() override { return communicators_.make_id(); }
  void connect(const GroupInfo& group, const std::string& id, const Pause& pause) override {
    communicators_.connect(group, id, pause);
  }

  [[nodiscard]] SharedEvent launch(const Work& work, const Pause& pause) override {
    for (const SharedEvent& ready : work.after) {
      ready->hold_back(stream_);
      make_room(1, pause);
    }
    for (const Step& step : work.steps) {
      make_room(kEntriesOfStep, pause);
      run(step.pack);
      communicators_.enqueue(work.group, step.calls, stream_, pause);
      run(step.unpack);
    }
    return mark(stream_);
  }

  [[nodiscard]] bool has_reached(const Event& event) override {
    const bool reached = static_cast<const CudaEvent&>(event).is_reached();
    communicators_.check_all();
    return reached;
  }

  void disconnect(const GroupInfo& group, const Pause& pause) override {
    communicators_.disconnect(group.number, pause);
  }
  void disconnect_all(const Pause& pause) override { communicators_.disconnect_all(pause); }

  void abort() noexcept override {
    communicators_.abort_all();
    // Roundel's own kernels behind the aborted ones still write into the program's tensors.
    while (cudaStreamQuery(stream_) == cudaErrorNotReady)
      std::this_thread::sleep_for(std::chrono::microseconds(200));
  }

  void close() noexcept override {
    marks_.clear();
    cudaStreamDestroy(stream_);
    memory_.reset();
  }

 private:
  static constexpr int kEntriesOfStep = 8;
  static constexpr int kEntriesPerMark = 128;
  static constexpr size_t kMostMarks = 3;

  // A launch blocks once about a thousand are queued, and then this thread could not abort the one at the
  // head.
  void make_room(int entries, const Pause& pause) {
    unmarked_ += entries;
    if (unmarked_ < kEntriesPerMark) return;
    unmarked_ = 0;
    marks_.push_back(mark(stream_));
    if (marks_.size() <= kMostMarks) return;
    while (!has_reached(*marks_.front())) pause();
    marks_.pop_front();
  }

  void run(const Pass& pass) {
    if (pass.chunks() != 0) check(launch_pass(pass, stream_), "launch Roundel's kernel");
  }

  const int index_;
  std::shared_ptr<std::byte> memory_;  ///< The owning thread's.
  const std::span<std::byte> staging_;
  Communicators communicators_;
  cudaStream_t stream_ = nullptr;
  std::deque<SharedEvent> marks_;
  int unmarked_ = 0;
};

}  // namespace

std::unique_ptr<Device> open_device(int index, size_t staging_bytes, bool must_recover) {
  const int count = count_devices();
  if (index < 0 || index >= count) {
    refuse("there is no GPU ", index, ": this worker sees ", count,
           ". Start no more workers on a host than it has GPUs, as -np auto does");
  }
  if (const int version = Library::get().version; must_recover && version < NCCL_VERSION(2, 26, 2)) {
    throw Failure(Failure::Kind::kUnsupported,
                  "an elastic job needs NCCL 2.26.2 or later, whose abort can be relied on, but this is ",
                  version_text(version));
  }
  return std::make_unique<CudaDevice>(index, staging_bytes);
}

}  // namespace roundel::collectives::nccl
