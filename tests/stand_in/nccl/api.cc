// NCCL's functions, and the life of a communicator. STAND_IN_NCCL_VERSION is the version that it claims.
#include <csignal>
#include <deque>
#include <set>
#include <utility>

#include "tests/stand_in/breach.h"
#include "tests/stand_in/nccl/arithmetic.h"
#include "tests/stand_in/nccl/kernel.h"

using namespace roundel::stand_in;
using namespace std::chrono_literals;
using Phase = ncclComm::Phase;

bool roundel::stand_in::fault_at(const std::string& where) {
  const std::string faults = concat(',', setting("STAND_IN_FAULT"), ',');
  const auto has = [&](const char* what) {
    return faults.find(concat(',', setting("RANK"), ':', what, ':', where, ',')) != std::string::npos;
  };
  if (has("die")) std::raise(SIGKILL);
  return has("hang");
}

namespace {

constexpr size_t kCommunicatorBytes = 64 << 20;

/// Freed communicators stay, so that a later use is caught.
struct Registry {
  std::mutex mutex;
  std::deque<ncclComm> communicators;
  std::map<std::string, std::shared_ptr<Meeting>> unused_ids;
  std::atomic<int> alive = 0;
};

Registry& registry() {
  static auto* all = new Registry;
  return *all;
}

[[gnu::destructor]] void check_at_exit() {
  if (!setting("STAND_IN_MAY_LEAK").empty()) return;
  require(registry().alive == 0, "a communicator was neither destroyed nor aborted");
  // NCCL cannot take an ID back, so a job that fails while it connects has no way to avoid this.
  require(registry().unused_ids.empty() || setting("STAND_IN_NO_FAILURES").empty(),
          "an ID was abandoned, which leaks a thread and a socket");
}

struct Group {
  int depth = 0;
  std::set<ncclComm*> calling;
  std::set<ncclComm*> aborting;
};
thread_local Group group;
thread_local const char* last_error = "";

ncclComm& owned(ncclComm_t handle) {
  require(handle != nullptr && handle->phase != Phase::kFreed, "a communicator is used after its end");
  require(handle->owner == std::this_thread::get_id(), "a communicator is used by a second thread");
  return *handle;
}

void begin(ncclComm& communicator, Phase phase) {
  communicator.phase = phase;
  communicator.polls_left = communicator.blocking ? 0 : draw(4);
}

/// Lets the phase end, if its time has come.
ncclResult_t advance(ncclComm& communicator) {
  if (communicator.error != ncclSuccess) return communicator.error;
  if (communicator.phase == Phase::kReady || communicator.phase == Phase::kFinalized) return ncclSuccess;
  if (communicator.polls_left > 0) {
    --communicator.polls_left;
    return ncclInProgress;
  }
  if (communicator.phase == Phase::kMeeting) {
    if (communicator.hangs_in_init || !communicator.meeting || !communicator.meeting->is_complete())
      return ncclInProgress;
    if (communicator.lacks_memory) {
      last_error = "Cuda failure 2 'out of memory'";
      return communicator.error = ncclUnhandledCudaError;
    }
    if (communicator.meeting->shares_a_gpu()) {
      last_error = "Duplicate GPU detected";
      return communicator.error = ncclInvalidUsage;
    }
  }
  if (communicator.phase == Phase::kLaunching) launch_group(communicator);
  if (communicator.phase == Phase::kFinalizing && communicator.pending_kernels != 0) return ncclInProgress;
  communicator.phase = communicator.phase == Phase::kFinalizing ? Phase::kFinalized : Phase::kReady;
  return ncclSuccess;
}

ncclResult_t start(ncclComm& communicator, Phase phase) {
  begin(communicator, phase);
  ncclResult_t result = advance(communicator);
  for (; communicator.blocking && result == ncclInProgress; result = advance(communicator))
    std::this_thread::sleep_for(100us);
  return result;
}

void promise_stream(const ncclComm& communicator, bool promised) {
  const std::lock_guard lock(Machine::get().mutex);
  Machine::get().stream(communicator.stream)->promised = promised;
}

void release(ncclComm& communicator) {
  if (communicator.meeting) communicator.meeting->leave();
  communicator.meeting.reset();
  communicator.phase = Phase::kFreed;
  --registry().alive;
}

void abort_together(const std::set<ncclComm*>& communicators) {
  int pending = 0;
  for (ncclComm* communicator : communicators) pending += communicator->pending_kernels;
  require(Machine::get().pending_collectives <= pending,
          "an abort would wait for the kernel of a communicator that lives on");
  for (ncclComm* communicator : communicators) {
    communicator->aborted = true;
    if (communicator->phase == Phase::kLaunching) promise_stream(*communicator, false);
  }
  const bool hangs = fault_at("abort");
  std::this_thread::sleep_for(std::chrono::milliseconds(std::stoi(setting("STAND_IN_ABORT_MS", "0"))));
  for (ncclComm* communicator : communicators) {
    while (hangs || communicator->pending_kernels != 0 ||
           (communicator->meeting && communicator->meeting->has_frozen_neighbour())) {
      std::this_thread::sleep_for(1ms);
    }
    release(*communicator);
  }
}

ncclResult_t init(ncclComm_t* handle, int size, const ncclUniqueId& id, int rank, bool blocking) {
  require(Machine::current_device() >= 0, "a communicator is made by a thread that has chosen no GPU");
  require(rank >= 0 && rank < size, "a communicator's rank is out of range");
  require(Machine::get().pending_collectives == 0,
          "making a communicator could wait for a collective that is pending");
  std::unique_lock lock(registry().mutex);
  ncclComm& communicator = registry().communicators.emplace_back();
  auto own_id = registry().unused_ids.extract(std::string(id.internal, sizeof id));
  lock.unlock();
  ++registry().alive;
  std::this_thread::sleep_for(std::chrono::milliseconds(std::stoi(setting("STAND_IN_INIT_MS", "0"))));
  communicator.hangs_in_init = fault_at("init");
  size_t free = 0;
  size_t total = 0;
  cudaMemGetInfo(&free, &total);
  communicator.lacks_memory = free < kCommunicatorBytes;
  communicator.blocking = blocking;
  communicator.rank = rank;
  communicator.size = size;
  communicator.device = Machine::current_device();
  communicator.meeting = own_id ? own_id.mapped() : Meeting::find(id);
  const std::string host = setting("NCCL_HOSTID", setting("HOROVOD_HOSTNAME"));
  if (communicator.meeting && !communicator.hangs_in_init)
    communicator.meeting->check_in(rank, size, host, communicator.device);
  if (communicator.hangs_in_init) communicator.meeting.reset();
  *handle = &communicator;
  return start(communicator, Phase::kMeeting);
}

ncclResult_t add(const Call& call, ncclComm_t handle, cudaStream_t stream) {
  ncclComm& communicator = owned(handle);
  require(communicator.phase == Phase::kReady, "a communicator is used that is not ready");
  require(Machine::current_device() == communicator.device, "NCCL is called with another GPU current");
  require(size_of(call.terms.type) != 0 && call.terms.op < ncclNumOps, "NCCL has no such type or operator");
  require(call.terms.op != ncclAvg, "ncclAvg is used, which NVLS refuses");
  require(call.terms.root < communicator.size && call.peer < communicator.size,
          "a root or peer is out of range");
  require(communicator.group.empty() || communicator.stream == stream, "one group uses several streams");
  if (communicator.error != ncclSuccess) return communicator.error;
  if (call.terms.count == 0) return ncclSuccess;
  ncclGroupStart();
  communicator.stream = stream;
  communicator.group.push_back(call);
  group.calling.insert(handle);
  return ncclGroupEnd();
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the names differ between releases.

ncclResult_t ncclGetVersion(int* version) {
  *version = std::stoi(setting("STAND_IN_NCCL_VERSION", std::to_string(NCCL_VERSION_CODE)));
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t result) {
  return result == ncclRemoteError ? "remote process exited or there was a network error" : "invalid usage";
}

const char* ncclGetLastError(ncclComm_t /*communicator*/) { return last_error; }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  require(setting("NCCL_COMM_ID").empty(), "NCCL_COMM_ID is set, so the ID is not unique");
  auto meeting = Meeting::call(*id);
  const std::lock_guard lock(registry().mutex);
  registry().unused_ids[std::string(id->internal, sizeof *id)] = std::move(meeting);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* communicator, int size, ncclUniqueId id, int rank) {
  return init(communicator, size, id, rank, true);
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* communicator, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  const ncclConfig_t blank = NCCL_CONFIG_INITIALIZER;
  require(config->size == blank.size && config->magic == blank.magic && config->version == blank.version,
          "a config does not start from NCCL_CONFIG_INITIALIZER");
  return init(communicator, size, id, rank,
              std::stoi(setting("NCCL_COMM_BLOCKING", std::to_string(config->blocking))) != 0);
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t communicator, ncclResult_t* state) {
  *state = advance(owned(communicator));
  return ncclSuccess;
}

ncclResult_t ncclCommFinalize(ncclComm_t communicator) {
  require(owned(communicator).phase == Phase::kReady, "a communicator is finalized that is not ready");
  return start(*communicator, Phase::kFinalizing);
}

ncclResult_t ncclCommDestroy(ncclComm_t communicator) {
  require(owned(communicator).error == ncclSuccess, "a communicator is destroyed after an error");
  require(communicator->blocking || communicator->phase == Phase::kFinalized,
          "a destroy could block, with no finalize before it");
  require(Machine::get().pending_collectives == 0, "a destroy would wait for a collective that is pending");
  release(*communicator);
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t communicator) {
  require(!owned(communicator).blocking, "a blocking communicator is aborted, which is not safe");
  ncclGroupStart();
  group.aborting.insert(communicator);
  return ncclGroupEnd();
}

ncclResult_t ncclGroupStart() {
  ++group.depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  require(group.depth > 0, "a group ends that has not started");
  if (--group.depth != 0) return ncclSuccess;
  const Group ended = std::exchange(group, {});
  require(ended.calling.size() + (ended.aborting.empty() ? 0 : 1) <= 1,
          "the stand-in takes one communicator's calls in a group");
  if (!ended.aborting.empty()) abort_together(ended.aborting);
  if (ended.calling.empty()) return ncclSuccess;
  ncclComm& communicator = **ended.calling.begin();
  promise_stream(communicator, true);
  return start(communicator, Phase::kLaunching);
}

ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t type, ncclRedOp_t op,
                           ncclComm_t communicator, cudaStream_t stream) {
  return add({{count, Call::Kind::kAllreduce, type, op}, from, to}, communicator, stream);
}

ncclResult_t ncclReduce(const void* from, void* to, size_t count, ncclDataType_t type, ncclRedOp_t op,
                        int root, ncclComm_t communicator, cudaStream_t stream) {
  return add({{count, Call::Kind::kReduce, type, op, root}, from, to}, communicator, stream);
}

ncclResult_t ncclReduceScatter(const void* from, void* to, size_t count, ncclDataType_t type, ncclRedOp_t op,
                               ncclComm_t communicator, cudaStream_t stream) {
  return add({{count, Call::Kind::kReducescatter, type, op}, from, to}, communicator, stream);
}

ncclResult_t ncclBroadcast(const void* from, void* to, size_t count, ncclDataType_t type, int root,
                           ncclComm_t communicator, cudaStream_t stream) {
  return add({{count, Call::Kind::kBroadcast, type, ncclSum, root}, from, to}, communicator, stream);
}

ncclResult_t ncclAllGather(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclComm_t communicator, cudaStream_t stream) {
  return add({{count, Call::Kind::kAllgather, type}, from, to}, communicator, stream);
}

ncclResult_t ncclSend(const void* from, size_t count, ncclDataType_t type, int peer, ncclComm_t communicator,
                      cudaStream_t stream) {
  return add({{count, Call::Kind::kSend, type}, from, nullptr, peer}, communicator, stream);
}

ncclResult_t ncclRecv(void* to, size_t count, ncclDataType_t type, int peer, ncclComm_t communicator,
                      cudaStream_t stream) {
  return add({{count, Call::Kind::kReceive, type}, nullptr, to, peer}, communicator, stream);
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
