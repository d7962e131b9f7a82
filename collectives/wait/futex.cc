#include "collectives/wait/futex.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace roundel::collectives {

// std::atomic's own wait uses private futexes, which do not reach other processes.
void Futex::sleep(uint32_t tag) { ::syscall(SYS_futex, &word_, FUTEX_WAIT, tag, nullptr, nullptr, 0); }

void Futex::sleep(uint32_t tag, std::chrono::seconds longest) {
  const timespec timeout{longest.count(), 0};
  ::syscall(SYS_futex, &word_, FUTEX_WAIT, tag, &timeout, nullptr, 0);
}

void Futex::wake_sleeper() { ::syscall(SYS_futex, &word_, FUTEX_WAKE, 1, nullptr, nullptr, 0); }

}  // namespace roundel::collectives
