#include "collectives/nccl/cuda/communicators.h"

#include "collectives/wait/alarm.h"
#include "common/failure.h"

namespace roundel::collectives::nccl {
namespace {

/// What the agents relay.
struct Invitation {
  ncclUniqueId id;
  int version;
};

ncclDataType_t type_of(const Call& call) {
  switch (call.type) {
    case DataType::kUint8: return ncclUint8;
    case DataType::kInt8: return ncclInt8;
    case DataType::kUint32: return ncclUint32;
    case DataType::kInt32: return ncclInt32;
    case DataType::kUint64: return ncclUint64;
    case DataType::kInt64: return ncclInt64;
    case DataType::kFloat16: return ncclFloat16;
    case DataType::kBfloat16: return ncclBfloat16;
    case DataType::kFloat32: return ncclFloat32;
    case DataType::kFloat64: return ncclFloat64;
    default: return ncclNumTypes;
  }
}

ncclRedOp_t operator_of(const Call& call) {
  switch (call.op) {
    case Operator::kMin: return ncclMin;
    case Operator::kMax: return ncclMax;
    case Operator::kProduct: return ncclProd;
    default: return ncclSum;
  }
}

}  // namespace

void Communicators::check(ncclResult_t result, const char* action) const {
  if (result == ncclSuccess || result == ncclInProgress) return;
  std::string text = concat("NCCL cannot ", action, ": ", nccl_.error_string(result));
  if (const char* detail = nccl_.last_error(nullptr); detail != nullptr && *detail != '\0') {
    text += concat(" (", detail, ')');
  }
  if (result == ncclRemoteError || result == ncclSystemError) throw Interrupted(Interrupted::kNoPeer, text);
  // NCCL has no code for this.
  for (const char* words : {"out of memory", "Failed to CUDA calloc", "Failed to CUDA malloc"}) {
    if (text.find(words) != std::string::npos) {
      throw Failure(Failure::Kind::kGpuMemory, "the GPU is out of memory: ", text,
                    "; leave about 1 GiB free for NCCL's buffers");
    }
  }
  if (text.find("Duplicate GPU") != std::string::npos) text += "; let each worker pick its GPU by local rank";
  throw Failure(Failure::Kind::kSystem, text);
}

bool Communicators::is_busy(ncclComm_t communicator, const char* action) const {
  ncclResult_t state = ncclSuccess;
  check(nccl_.async_error(communicator, &state), action);
  check(state, action);
  return state == ncclInProgress;
}

void Communicators::settle(ncclResult_t result, ncclComm_t communicator, const char* action,
                           const Pause& pause) const {
  check(result, action);
  while (is_busy(communicator, action)) pause();
}

std::string Communicators::make_id() const {
  Invitation invitation{{}, nccl_.version};
  check(nccl_.unique_id(&invitation.id), "make an ID");
  return {reinterpret_cast<const char*>(&invitation), sizeof invitation};
}

void Communicators::connect(const GroupInfo& group, const std::string& id, const Pause& pause) {
  Invitation invitation{};
  id.copy(reinterpret_cast<char*>(&invitation), sizeof invitation);
  if (invitation.version != nccl_.version) {
    throw Failure(Failure::Kind::kMismatch, "it has NCCL ", version_text(nccl_.version),
                  ", but the first rank of its process set has ", version_text(invitation.version),
                  "; install one version on all hosts");
  }
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  ncclComm_t& communicator = by_group_[group.number];
  const ncclResult_t result = nccl_.init(&communicator, group.size, invitation.id, group.me, &config);
  settle(result, communicator, "connect its ranks", pause);
}

ncclResult_t Communicators::enqueue(const Call& call, ncclComm_t communicator, cudaStream_t stream) const {
  const ncclDataType_t type = type_of(call);
  const ncclRedOp_t op = operator_of(call);
  switch (call.kind) {
    case Call::Kind::kAllreduce:
      return nccl_.allreduce(call.from, call.to, call.count, type, op, communicator, stream);
    case Call::Kind::kReduce:
      return nccl_.reduce(call.from, call.to, call.count, type, op, call.peer, communicator, stream);
    case Call::Kind::kReducescatter:
      return nccl_.reducescatter(call.from, call.to, call.count, type, op, communicator, stream);
    case Call::Kind::kBroadcast:
      return nccl_.broadcast(call.from, call.to, call.count, type, call.peer, communicator, stream);
    case Call::Kind::kAllgather:
      return nccl_.allgather(call.from, call.to, call.count, type, communicator, stream);
    case Call::Kind::kSend: return nccl_.send(call.from, call.count, type, call.peer, communicator, stream);
    case Call::Kind::kReceive:
      return nccl_.receive(call.to, call.count, type, call.peer, communicator, stream);
  }
  return ncclInternalError;
}

void Communicators::enqueue(const GroupInfo& group, std::span<const Call> calls, cudaStream_t stream,
                            const Pause& pause) {
  constexpr const char* kAction = "start an operation";
  if (calls.empty()) return;
  ncclComm_t communicator = by_group_.at(group.number);
  check(nccl_.group_start(), kAction);
  ncclResult_t refused = ncclSuccess;
  for (const Call& call : calls) {
    refused = enqueue(call, communicator, stream);
    if (refused != ncclSuccess && refused != ncclInProgress) break;
  }
  // The group belongs to the thread, and must end whatever has happened.
  const ncclResult_t result = nccl_.group_end();
  check(refused, kAction);
  settle(result, communicator, kAction, pause);
}

void Communicators::check_all() const {
  for (const auto& [group, communicator] : by_group_) (void)is_busy(communicator, "finish an operation");
}

void Communicators::disconnect(uint64_t group, const Pause& pause) {
  const auto found = by_group_.find(group);
  ncclComm_t communicator = found->second;
  settle(nccl_.finalize(communicator), communicator, "end a communicator", pause);
  by_group_.erase(found);
  check(nccl_.destroy(communicator), "end a communicator");
}

void Communicators::disconnect_all(const Pause& pause) {
  while (!by_group_.empty()) disconnect(by_group_.begin()->first, pause);
}

// One alone would wait for the kernels of the others, which only their own abort ends.
void Communicators::abort_all() noexcept {
  std::erase_if(by_group_, [](const auto& entry) { return entry.second == nullptr; });
  if (by_group_.empty()) return;
  nccl_.group_start();
  for (const auto& [group, communicator] : by_group_) nccl_.abort(communicator);
  nccl_.group_end();
  by_group_.clear();
}

}  // namespace roundel::collectives::nccl
