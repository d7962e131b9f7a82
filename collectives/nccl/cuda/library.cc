#include "collectives/nccl/cuda/library.h"

#include <dlfcn.h>

#include <cstdlib>

#include "common/failure.h"

namespace roundel::collectives::nccl {
namespace {

constexpr const char* kName = "libnccl.so.2";
// The first with non-blocking communicators, which are the only ones that are safe to abort.
constexpr int kOldest = NCCL_VERSION(2, 14, 0);

template <class... Pieces>
[[noreturn]] void refuse_gpu(const Pieces&... pieces) {
  throw Failure(Failure::Kind::kUnsupported, "cannot use a GPU: ", pieces...);
}

void* open_library() {
  if (void* loaded = ::dlopen(kName, RTLD_NOW | RTLD_NOLOAD)) return loaded;
  const char* chosen = std::getenv("ROUNDEL_NCCL_LIBRARY");
  if (void* opened = ::dlopen(chosen != nullptr && *chosen != '\0' ? chosen : kName, RTLD_NOW)) return opened;
  refuse_gpu("NCCL does not load (", ::dlerror(), "); install it, or set ROUNDEL_NCCL_LIBRARY to its ",
             kName);
}

template <class Function>
void resolve(void* handle, const char* name, Function*& function) {
  function = reinterpret_cast<Function*>(::dlsym(handle, name));
  if (function == nullptr)
    refuse_gpu("the library loaded as NCCL has no ", name, "; install another ", kName);
}

Library load() {
  void* handle = open_library();
  Library nccl{};
  decltype(&ncclGetVersion) get_version = nullptr;
  resolve(handle, "ncclGetVersion", get_version);
  if (get_version(&nccl.version) != ncclSuccess || nccl.version < kOldest) {
    refuse_gpu("NCCL ", version_text(nccl.version), " is too old; install ", version_text(kOldest),
               " or later");
  }
  resolve(handle, "ncclGetErrorString", nccl.error_string);
  resolve(handle, "ncclGetLastError", nccl.last_error);
  resolve(handle, "ncclGetUniqueId", nccl.unique_id);
  resolve(handle, "ncclCommInitRankConfig", nccl.init);
  resolve(handle, "ncclCommGetAsyncError", nccl.async_error);
  resolve(handle, "ncclCommFinalize", nccl.finalize);
  resolve(handle, "ncclCommDestroy", nccl.destroy);
  resolve(handle, "ncclCommAbort", nccl.abort);
  resolve(handle, "ncclGroupStart", nccl.group_start);
  resolve(handle, "ncclGroupEnd", nccl.group_end);
  resolve(handle, "ncclAllReduce", nccl.allreduce);
  resolve(handle, "ncclReduce", nccl.reduce);
  resolve(handle, "ncclReduceScatter", nccl.reducescatter);
  resolve(handle, "ncclBroadcast", nccl.broadcast);
  resolve(handle, "ncclAllGather", nccl.allgather);
  resolve(handle, "ncclSend", nccl.send);
  resolve(handle, "ncclRecv", nccl.receive);

  // The first would make all IDs the same, and the second would override the choice of non-blocking calls.
  for (const char* name : {"NCCL_COMM_ID", "NCCL_COMM_BLOCKING"}) {
    if (std::getenv(name) != nullptr) ::unsetenv(name);
  }
  return nccl;
}

}  // namespace

const Library& Library::get() {
  static const Library library = load();
  return library;
}

std::string version_text(int version) {
  const int major_unit = version < 10000 ? 1000 : 10000;
  return concat(version / major_unit, '.', version % major_unit / 100, '.', version % 100);
}

}  // namespace roundel::collectives::nccl
