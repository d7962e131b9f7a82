// Prints "ready", waits for SIGTERM, SIGINT or SIGUSR1, and prints "saving". Then it runs collectives until
// the file "saved" exists, and prints the signal's number and how many of those signals it got.
#include <unistd.h>

#include <array>
#include <csignal>
#include <iostream>
#include <roundel/roundel.hpp>

int main() try {
  sigset_t awaited;
  sigemptyset(&awaited);
  for (const int number : {SIGTERM, SIGINT, SIGUSR1}) sigaddset(&awaited, number);
  sigprocmask(SIG_BLOCK, &awaited, nullptr);

  const roundel::Context job;
  job.barrier({"start"});
  std::cout << "ready" << std::endl;
  int first = 0;
  sigwait(&awaited, &first);
  job.barrier({"signalled"});
  std::cout << "saving" << std::endl;
  int signals = 1;
  for (std::array done{0}; done[0] < job.size();) {
    const timespec pause{.tv_nsec = 10'000'000};
    if (sigtimedwait(&awaited, nullptr, &pause) > 0) ++signals;
    done[0] = access("saved", F_OK) == 0 ? 1 : 0;
    job.allreduce(done, done, {.op = ROUNDEL_SUM});
  }
  std::cout << "signal " << first << " x " << signals << std::endl;
  return 0;
} catch (const std::exception& error) {
  std::cout << error.what() << std::endl;
  return 1;
}
