#include "collectives/wait/bell.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace roundel::collectives {

// std::atomic's own wait uses private futexes, which do not reach other processes.
void Bell::sleep(uint32_t tag) { ::syscall(SYS_futex, &word_, FUTEX_WAIT, tag, nullptr, nullptr, 0); }

void Bell::wake() { ::syscall(SYS_futex, &word_, FUTEX_WAKE, 1, nullptr, nullptr, 0); }

}  // namespace roundel::collectives
