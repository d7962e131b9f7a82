#include "runtime/api/errors.h"

#include <array>
#include <cstdio>
#include <system_error>

namespace roundel::runtime::api {
namespace {

// It has no destructor, so calls from exit handlers find it intact.
thread_local std::array<char, 4096> last_error{};
thread_local bool last_was_gpu_memory = false;

roundel_status remember(roundel_status status, const char* prefix, const char* message) {
  std::snprintf(last_error.data(), last_error.size(), "%s%s", prefix, message);
  last_was_gpu_memory = false;
  return status;
}

}  // namespace

roundel_status status_of(const Failure& failure) {
  switch (failure.kind()) {
    case Failure::Kind::kInvalidArgument: return ROUNDEL_INVALID_ARGUMENT;
    case Failure::Kind::kMismatch: return ROUNDEL_MISMATCH;
    case Failure::Kind::kAborted: return ROUNDEL_ABORTED;
    case Failure::Kind::kUnsupported: return ROUNDEL_UNSUPPORTED;
    case Failure::Kind::kSystem:
    case Failure::Kind::kGpuMemory: return ROUNDEL_SYSTEM_ERROR;
    case Failure::Kind::kHostsChanged: return ROUNDEL_HOSTS_CHANGED;
    case Failure::Kind::kDismissed: return ROUNDEL_DISMISSED;
  }
  return ROUNDEL_INTERNAL_ERROR;
}

roundel_status report(const Failure& failure) noexcept {
  const roundel_status status = remember(status_of(failure), "", failure.what());
  last_was_gpu_memory = failure.kind() == Failure::Kind::kGpuMemory;
  return status;
}

roundel_status report_current_exception() noexcept {
  try {
    throw;
  } catch (const Failure& failure) {
    return report(failure);
  } catch (const std::bad_alloc&) {
    return remember(ROUNDEL_SYSTEM_ERROR, "", "out of memory");
  } catch (const std::system_error& error) {
    return remember(ROUNDEL_SYSTEM_ERROR, "the system refused a thread or a lock: ", error.what());
  } catch (const std::exception& error) {
    return remember(ROUNDEL_INTERNAL_ERROR, "a bug in Roundel, please report it: ", error.what());
  }
}

}  // namespace roundel::runtime::api

const char* roundel_last_error(void) { return roundel::runtime::api::last_error.data(); }

int32_t roundel_ran_out_of_gpu_memory(void) { return roundel::runtime::api::last_was_gpu_memory ? 1 : 0; }
