// Repeats one collective until it fails, then prints why and exits with 1. Prints "ready" once under way.
//
// usage: endless_collectives OPERATION BYTES [RANK]
// RANK, if given, takes no part: it waits for a signal, and exits with 0 on SIGUSR1.
#include <csignal>
#include <iostream>
#include <roundel/roundel.hpp>

namespace {

class Repeater {
 public:
  Repeater(const roundel::Context& job, size_t count)
      : job_(job), values_(count), block_(count / job.size()), shared_(job.allocate<float>(count)) {}

  void run(const std::string& operation) {
    if (operation == "allreduce") job_.allreduce(values_, values_, {"step"});
    if (operation == "async") job_.allreduce_async(values_, values_, {"step"}).wait();
    if (operation == "shared") job_.allreduce(shared_, shared_, {"step"});
    if (operation == "adasum") job_.allreduce(values_, values_, {"step", ROUNDEL_ADASUM});
    if (operation == "grouped") job_.grouped_allreduce({values_, block_}, {values_, block_}, {"step"});
    if (operation == "reducescatter") job_.reducescatter(values_, block_, {"step"});
    if (operation == "allgather") job_.allgather(block_, output_, {"step"});
    if (operation == "alltoall") job_.alltoall(values_, output_, {}, {"step"});
    if (operation == "broadcast") job_.broadcast(values_, 0, {"step"});
    if (operation == "barrier") job_.barrier({"step"});
    if (operation == "join") job_.join();
    if (operation == "sets") job_.remove_process_set(job_.add_process_set({0, job_.size() - 1}));
  }

 private:
  const roundel::Context& job_;
  std::vector<float> values_;
  std::vector<float> block_;
  std::vector<float> output_;
  roundel::SharedBuffer<float> shared_;
};

}  // namespace

int main(int argc, char** argv) try {
  sigset_t awaited;
  sigemptyset(&awaited);
  sigaddset(&awaited, SIGUSR1);
  sigprocmask(SIG_BLOCK, &awaited, nullptr);
  // So that only the library's error can end it, never the launcher's request to stop.
  std::signal(SIGTERM, SIG_IGN);

  const roundel::Context job;
  Repeater repeater(job, std::stoul(argv[2]) / sizeof(float));
  repeater.run(argv[1]);
  std::cout << "ready" << std::endl;
  if (argc > 3 && std::stoi(argv[3]) == job.rank()) {
    int received = 0;
    sigwait(&awaited, &received);
    std::_Exit(0);
  }
  for (;;) repeater.run(argv[1]);
} catch (const std::exception& error) {
  std::cout << error.what() << std::endl;
  return 1;
}
