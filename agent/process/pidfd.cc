#include "agent/process/pidfd.h"

#include <sys/ioctl.h>

#include <array>
#include <cstdint>

namespace roundel::agent {
namespace {

// From linux/pidfd.h, which older systems lack.
constexpr long kPidfdOpenCall = 434;
constexpr uint64_t kPidfdInfoExit = 1 << 3;
struct PidfdInfo {
  uint64_t mask = kPidfdInfoExit;
  std::array<uint32_t, 13> others{};
  int32_t exit_code = 0;
};

}  // namespace

Fd open_pidfd(pid_t id, int flags) { return Fd(static_cast<int>(::syscall(kPidfdOpenCall, id, flags))); }

std::optional<int> wait_status_of(const Fd& pidfd) {
  PidfdInfo info;
  if (::ioctl(pidfd.get(), _IOWR(0xff, 11, PidfdInfo), &info) != 0 || (info.mask & kPidfdInfoExit) == 0)
    return std::nullopt;
  return info.exit_code;
}

}  // namespace roundel::agent
