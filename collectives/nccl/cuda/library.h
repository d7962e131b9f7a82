#pragma once

#include <nccl.h>

#include <string>

namespace roundel::collectives::nccl {

/// NCCL's functions. It is never linked, so that a framework's own copy is the one in use.
struct Library {
  /// Loads it, once for the life of the process. Throws Failure if it is missing or too old.
  [[nodiscard]] static const Library& get();

  int version = 0;

  decltype(&ncclGetErrorString) error_string;
  decltype(&ncclGetLastError) last_error;
  decltype(&ncclGetUniqueId) unique_id;
  decltype(&ncclCommInitRankConfig) init;
  decltype(&ncclCommGetAsyncError) async_error;
  decltype(&ncclCommFinalize) finalize;
  decltype(&ncclCommDestroy) destroy;
  decltype(&ncclCommAbort) abort;
  decltype(&ncclGroupStart) group_start;
  decltype(&ncclGroupEnd) group_end;
  decltype(&ncclAllReduce) allreduce;
  decltype(&ncclReduce) reduce;
  decltype(&ncclReduceScatter) reducescatter;
  decltype(&ncclBroadcast) broadcast;
  decltype(&ncclAllGather) allgather;
  decltype(&ncclSend) send;
  decltype(&ncclRecv) receive;
};

/// "2.28.9".
[[nodiscard]] std::string version_text(int version);

}  // namespace roundel::collectives::nccl
