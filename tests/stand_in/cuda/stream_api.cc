// The runtime's functions for streams and events.
#include "tests/stand_in/breach.h"
#include "tests/stand_in/cuda/machine.h"

using namespace roundel::stand_in;

/// Its fields are guarded by the machine's lock.
struct CUevent_st {
  std::shared_ptr<Stream> stream;  ///< Null until it is recorded.
  uint64_t tick = 0;
  Past past;
};

namespace {

thread_local cudaStreamCaptureMode capture_mode = cudaStreamCaptureModeGlobal;

/// Whether the host can see the event now. If so, its past is over for whatever is launched from now on.
cudaError_t look_at(const CUevent_st& event) {
  if (!event.stream->has_run(event.tick)) return cudaErrorNotReady;
  Machine::get().seen.add(event.past);
  return cudaSuccess;
}

CUevent_st end_of(cudaStream_t handle) {
  Machine& machine = Machine::get();
  const std::lock_guard lock(machine.mutex);
  const auto stream = machine.stream(handle);
  return {stream, stream->pushed, stream->past};
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the names differ between toolkits.

cudaError_t cudaDeviceGetStreamPriorityRange(int* lowest, int* highest) {
  *lowest = 0;
  *highest = -5;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int priority) {
  require(flags == cudaStreamNonBlocking, "a stream is made that synchronises with the default one");
  const std::lock_guard lock(Machine::get().mutex);
  *stream = Machine::get().add_stream(priority);
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return cudaStreamCreateWithPriority(stream, flags, 0);
}

cudaError_t cudaStreamDestroy(cudaStream_t handle) {
  const CUevent_st end = end_of(handle);
  require(end.stream->has_run(end.tick), "a stream is destroyed with work on it");
  const std::lock_guard lock(Machine::get().mutex);
  Machine::get().streams.erase(handle);
  return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t handle) {
  const CUevent_st end = end_of(handle);
  const std::lock_guard lock(Machine::get().mutex);
  return look_at(end);
}

cudaError_t cudaStreamSynchronize(cudaStream_t handle) {
  const CUevent_st end = end_of(handle);
  ++Machine::get().counts.synchronisations;
  require(end.stream->priority == 0 || is_framework(__builtin_return_address(0)),
          "the communication stream is waited for in a way that no abort can end");
  end.stream->await(end.tick);
  const std::lock_guard lock(Machine::get().mutex);
  return look_at(end);
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* argument) {
  Launch(stream, "a host function").run([=] { function(argument); });
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  const std::lock_guard lock(Machine::get().mutex);
  Machine::get().stream(stream)->capturing = true;
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  const std::lock_guard lock(Machine::get().mutex);
  Machine::get().stream(stream)->capturing = false;
  *graph = nullptr;
  return cudaSuccess;
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  std::swap(*mode, capture_mode);
  return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  const std::lock_guard lock(Machine::get().mutex);
  *status =
      Machine::get().stream(stream)->capturing ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

#if CUDART_VERSION >= 13000
cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                     unsigned long long* /*id*/, cudaGraph_t* /*graph*/,
                                     const cudaGraphNode_t** /*nodes*/, const cudaGraphEdgeData** /*edges*/,
                                     size_t* /*count*/) {
  return cudaStreamIsCapturing(stream, status);
}
#endif

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  (void)Machine::get().use_current_device();
  *event = new CUevent_st;
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  (void)Machine::get().use_current_device();
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  Launch launch(stream, "an event");
  *event = {launch.stream(), launch.moment().tick, launch.stream()->past};
  launch.run([] {});
  return cudaSuccess;
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned /*flags*/) {
  return cudaEventRecord(event, stream);
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t /*start*/, cudaEvent_t /*end*/) {
  *milliseconds = 0;
  return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  ++Machine::get().counts.synchronisations;
  require(event->stream != nullptr, "an event is waited for that was never recorded");
  event->stream->await(event->tick);
  const std::lock_guard lock(Machine::get().mutex);
  return look_at(*event);
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  (void)Machine::get().use_current_device();
  const std::lock_guard lock(Machine::get().mutex);
  require(event->stream != nullptr, "an event is queried that was never recorded");
  require(capture_mode != cudaStreamCaptureModeGlobal || is_framework(__builtin_return_address(0)),
          "a query of an event could spoil another thread's capture");
  return look_at(*event);
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  Launch launch(stream, "a wait for an event");
  require(event->stream != nullptr, "an event is waited for that was never recorded");
  launch.stream()->past.add(event->past);
  // A stream that has been destroyed had run everything.
  launch.run([other = std::weak_ptr(event->stream), tick = event->tick] {
    if (const auto alive = other.lock()) alive->await(tick);
  });
  return cudaSuccess;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
