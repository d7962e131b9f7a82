// Repeats one collective until it fails, then prints why and exits with 1. Prints "ready" once under way.
//
// usage: endless_collectives allreduce|async|broadcast|barrier BYTES [RANK]
// RANK, if given, takes no part: it waits for a signal, and exits with 0 on SIGUSR1.
#include <csignal>
#include <iostream>
#include <roundel/roundel.hpp>

namespace {

void run_once(const roundel::Context& job, const std::string& operation, std::vector<float>& values) {
  if (operation == "allreduce") job.allreduce(values, values, {"step"});
  if (operation == "async") job.allreduce_async(values, values, {"step"}).wait();
  if (operation == "broadcast") job.broadcast(values, 0, {"step"});
  if (operation == "barrier") job.barrier({"step"});
}

}  // namespace

int main(int argc, char** argv) try {
  sigset_t awaited;
  sigemptyset(&awaited);
  sigaddset(&awaited, SIGUSR1);
  sigprocmask(SIG_BLOCK, &awaited, nullptr);
  // So that only the library's error can end it, never the launcher's request to stop.
  std::signal(SIGTERM, SIG_IGN);

  const roundel::Context job;
  std::vector<float> values(std::stoul(argv[2]) / sizeof(float));
  run_once(job, argv[1], values);
  std::cout << "ready" << std::endl;
  if (argc > 3 && std::stoi(argv[3]) == job.rank()) {
    int received = 0;
    sigwait(&awaited, &received);
    std::_Exit(0);
  }
  for (;;) run_once(job, argv[1], values);
} catch (const std::exception& error) {
  std::cout << error.what() << std::endl;
  return 1;
}
