// After one good step, each rank does what its argument says:
//
//   idle   submits nothing, and waits to be ended
//   join   calls join
//   other  submits an allreduce of that name; then, after SIGUSR1, those of the other ranks too
#include <csignal>
#include <deque>
#include <iostream>
#include <roundel/roundel.hpp>
#include <set>

int main(int argc, char** argv) try {
  sigset_t awaited;
  sigemptyset(&awaited);
  sigaddset(&awaited, SIGUSR1);
  sigprocmask(SIG_BLOCK, &awaited, nullptr);

  const roundel::Context job;
  job.barrier({"warm-up"});
  std::cout << "ready" << std::endl;
  const std::string mine = argv[1 + job.rank()];
  if (mine == "join") return job.join() < 0 ? 1 : 0;

  std::deque<float> values;
  std::vector<roundel::Request> requests;
  const auto submit = [&](const std::string& name) {
    const roundel::Tensor tensor = roundel::Tensor::scalar(values.emplace_back(1));
    requests.push_back(job.allreduce_async(tensor, tensor, {name}));
  };
  if (mine != "idle") submit(mine);
  int received = 0;
  const timespec moment{0, 20'000'000};
  while (received != SIGUSR1) {
    received = sigtimedwait(&awaited, nullptr, &moment);
    if (!requests.empty()) (void)requests[0].wait_for({});
  }
  for (const std::string& name : std::set<std::string>(argv + 1, argv + argc)) {
    if (name != mine && name != "idle" && name != "join") submit(name);
  }
  for (roundel::Request& request : requests) request.wait();
  job.join();
  return 0;
} catch (const std::exception& error) {
  std::cout << error.what() << std::endl;
  return 1;
}
