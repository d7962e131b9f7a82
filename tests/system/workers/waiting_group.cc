// In the group "pipe" of ranks 1 and 0, and with a timeout in milliseconds, each rank does what its argument
// says. It then destroys a group of all ranks.
//
// usage: waiting_group TIMEOUT ACTION...
//
//   absent    does not create the group, and waits to be ended
//   linger    does not create it either, and has done its work
//   idle      creates it, and waits to be ended
//   done      creates and destroys it, if it is a member
//   post      posts a receive, which a rank that is `late` answers after the timeout
//   barrier, send, recv, any (receives from any rank)
#include <unistd.h>

#include <iostream>
#include <roundel/roundel.hpp>
#include <thread>

int main(int /*argc*/, char** argv) try {
  const roundel::Context job;
  const std::chrono::milliseconds timeout(std::stoi(argv[1]));
  const std::string action = argv[2 + job.rank()];
  const int all = job.create_group("all", {0, 1, 2});
  if (action == "absent") ::pause();
  if (action == "linger") return job.linger(), 0;
  if (job.rank() < 2) {
    const int group = job.create_group("pipe", {1, 0}, {.ordered = true, .timeout = timeout});
    const roundel::Options options{.process_set = group, .timeout = timeout};
    std::vector<int> values(1);
    if (action == "idle") ::pause();
    if (action == "post") {
      // Rank 1 takes longer than the timeout, but nobody waits for the receive meanwhile.
      const roundel::Request posted = job.recv_async(values, 1, 3, options);
      job.barrier({.process_set = group});
    }
    if (action == "late") {
      std::this_thread::sleep_for(timeout + std::chrono::seconds(2));
      job.send(values, 0, 3, {.process_set = group});
      job.barrier({.process_set = group});
    }
    if (action == "barrier") job.barrier(options);
    if (action == "send") job.send(values, 1 - job.rank(), 3, options);
    if (action == "recv") job.recv(values, 1 - job.rank(), 4, options);
    if (action == "any") job.recv(values, ROUNDEL_ANY_SOURCE, 4, options);
    job.destroy_group(group);
  }
  job.destroy_group(all);
  return 0;
} catch (const std::exception& error) {
  std::cout << error.what() << std::endl;
  return 1;
}
