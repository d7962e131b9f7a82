// What code that was compiled against glibc 2.36 asks for, and glibc 2.28 lacks. Only the wheel links it.

#include <pthread.h>
#include <time.h>

// Tells libstdc++ that it may count references without atomics, which is never safe to assume here.
char __libc_single_threaded = 0;

// As libstdc++ itself does on glibc before 2.30.
int pthread_cond_clockwait(pthread_cond_t* condition, pthread_mutex_t* mutex, clockid_t clock,
                           const struct timespec* deadline) {
  const long second = 1000000000;
  struct timespec now;
  struct timespec end;
  clock_gettime(clock, &now);
  clock_gettime(CLOCK_REALTIME, &end);
  const long nanoseconds = end.tv_nsec + deadline->tv_nsec - now.tv_nsec + second;
  end.tv_sec += deadline->tv_sec - now.tv_sec - 1 + nanoseconds / second;
  end.tv_nsec = nanoseconds % second;
  return pthread_cond_timedwait(condition, mutex, &end);
}
