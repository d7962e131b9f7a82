// Preloaded, this gives MPICH over UCX what mpi_yield_when_idle gives Open MPI. Debian's build has no such
// setting, and takes a time slice for each message where ranks share a core.
#include <dlfcn.h>
#include <sched.h>
#include <unistd.h>

extern "C" [[gnu::visibility("default")]] unsigned ucp_worker_progress(void* worker) {
  static auto* const real = reinterpret_cast<unsigned (*)(void*)>(dlsym(RTLD_NEXT, "ucp_worker_progress"));
  const unsigned events = real(worker);
  if (events == 0) sched_yield();
  return events;
}

// MPICH's launcher gives each rank a session. Linux schedules sessions as groups, and a rank yields only
// within its own. The other launchers give each rank a process group.
extern "C" [[gnu::visibility("default")]] pid_t setsid() noexcept {
  return setpgid(0, 0) == 0 ? getpid() : -1;
}
