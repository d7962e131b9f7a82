// A release of NCCL from before non-blocking communicators, or one that lies about its version.
#include <nccl.h>

#include <cstdlib>

ncclResult_t ncclGetVersion(int* version) {
  const char* claimed = std::getenv("STAND_IN_NCCL_VERSION");
  *version = claimed == nullptr ? NCCL_VERSION(2, 12, 12) : std::atoi(claimed);
  return ncclSuccess;
}
