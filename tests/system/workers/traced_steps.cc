// Runs each kind of operation for a timeline. Its arguments are done in order:
//
//   steps        run the operations
//   start=PATH   start the timeline
//   stop         stop it
//   hold         print "holding" and wait to be ended
#include <unistd.h>

#include <iostream>
#include <roundel/roundel.hpp>

namespace {

void run_steps(const roundel::Context& job) {
  std::vector<float> a(6);
  std::vector<float> b(10);
  std::vector<float> block(6 / job.size());
  std::vector<float> output;
  const roundel::Tensor matrix(a.data(), ROUNDEL_FLOAT32, {2, 3});
  for (int step = 0; step < 3; ++step) job.allreduce(matrix, matrix, {"weights"});
  job.grouped_allreduce({a, b}, {a, b}, {"group"});
  job.allreduce(a, a, {"a \"name\"\\\n\xff", ROUNDEL_ADASUM});
  job.allgather(a, output, {"rows"});
  job.alltoall(a, output, {}, {"tokens"});
  job.reducescatter(a, block, {"shards"});
  job.broadcast(a, 0);
  job.barrier();
  job.join();
}

}  // namespace

int main(int argc, char** argv) try {
  const roundel::Context job;
  for (const std::string& argument : std::vector<std::string>(argv + 1, argv + argc)) {
    if (argument == "steps") run_steps(job);
    if (argument.starts_with("start=")) job.start_timeline(argument.substr(6));
    if (argument == "stop") job.stop_timeline();
    if (argument != "hold") continue;
    std::cout << "holding" << std::endl;
    ::pause();
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
