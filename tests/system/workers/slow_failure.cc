// The last rank fails and leaves the job, then takes its time: it exits with 42 on SIGUSR1. The others fail
// in their next collective, and exit with 1 at once.
#include <csignal>
#include <iostream>
#include <roundel/roundel.hpp>
#include <stdexcept>

int main() {
  sigset_t awaited;
  sigemptyset(&awaited);
  sigaddset(&awaited, SIGUSR1);
  sigprocmask(SIG_BLOCK, &awaited, nullptr);
  try {
    const roundel::Context job;
    // So that only the library's error can end the others, never the launcher's request to stop.
    if (job.rank() < job.size() - 1) std::signal(SIGTERM, SIG_IGN);
    job.barrier({"first"});
    if (job.rank() == job.size() - 1) throw std::invalid_argument("batch 812 has no labels");
    job.barrier({"second"});
    return 0;
  } catch (const std::invalid_argument& error) {
    std::cerr << "while training:\n" << error.what() << '\n';
    int received = 0;
    sigwait(&awaited, &received);
    return 42;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
