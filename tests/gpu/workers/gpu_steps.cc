// Sums on the GPU, and checks each sum that is reported as done. Arguments are NAME=NUMBER:
//   steps        how many in each generation; endless by default
//   generations  how often it joins the job
//   pair         1 adds a sum between ranks 0 and 1 to each step
//   quitter      this rank exits after its first step is launched, with status 0 and no shutdown
//   victim       this rank dies by SIGKILL in its third step, while the others' kernels wait for it
//   elastic      1 keeps the sums in an elastic state, and goes on when a rank is lost
//   launch       1 has the sums finish at their launch
//   gpu          the index that the tensors claim
#include <unistd.h>

#include <csignal>
#include <deque>
#include <iostream>
#include <map>
#include <roundel/elastic.hpp>
#include <thread>

#include "tests/gpu/gpu_memory.h"

namespace {

using namespace roundel::tests;
using Settings = std::map<std::string, long>;

constexpr int64_t kCount = 1 << 18;

roundel_completion completion(Settings& settings) {
  return settings["launch"] != 0 ? ROUNDEL_COMPLETE_AT_LAUNCH : ROUNDEL_COMPLETE_BY_DEFAULT;
}

void die_soon(void* /*unused*/) {
  std::this_thread::sleep_for(std::chrono::seconds(1));
  ::kill(::getpid(), SIGKILL);
}

/// Leaves at once, freeing nothing, if the GPU may still use the tensors.
void await(roundel::Request& request) {
  try {
    request.wait();
  } catch (const roundel::Error& error) {
    if (std::string_view(error.what()).find("may still use") == std::string_view::npos) throw;
    std::cout << error.what() << std::endl;
    std::exit(1);
  }
}

bool run_step(const roundel::Context& job, const GpuStream& stream, const std::vector<int>& sets,
              int32_t step, Settings& settings) {
  std::deque<GpuMemory> tensors;
  std::vector<roundel::Request> requests;
  for (const int set : sets) {
    const GpuMemory& memory = tensors.emplace_back(stream, kCount * sizeof(int32_t));
    memory.write(std::vector<int32_t>(kCount, step).data());
    // Its kernel never starts, since its stream is held up until it dies.
    if (job.rank() == settings["victim"] && step == 3)
      check_cuda(cudaLaunchHostFunc(stream.get(), die_soon, nullptr));
    roundel::Tensor view = memory.view(ROUNDEL_INT32, {kCount});
    if (settings["gpu"] >= 0) view.on_device(ROUNDEL_CUDA, settings["gpu"], stream.get());
    requests.push_back(
        job.allreduce_async(view, view, {"sum", ROUNDEL_SUM, 1, 1, set, false, completion(settings)}));
  }
  for (size_t i = 0; i < sets.size(); ++i) {
    await(requests[i]);
    if (job.rank() == settings["quitter"]) ::_exit(0);
    std::vector<int32_t> sums(kCount);
    tensors[i].read(sums.data());
    if (sums != std::vector<int32_t>(kCount, step * job.process_set_size(sets[i]))) return false;
  }
  return true;
}

bool run_generation(Settings& settings) {
  const GpuStream stream;
  const roundel::Context job;
  std::vector<int> sets{0};
  if (settings["pair"] != 0) {
    const int pair = job.add_process_set({0, 1});
    if (job.rank() < 2) sets.push_back(pair);
  }
  for (int32_t step = 1; step != settings["steps"] + 1; ++step) {
    if (!run_step(job, stream, sets, step, settings)) return false;
    if (step == 1) std::cout << "ready" << std::endl;
  }
  job.barrier();
  return true;
}

// The reduction is in place, so an aborted kernel spoils the live state.
bool run_elastic(Settings& settings) {
  const GpuStream stream;
  const roundel::Context job;
  const GpuMemory total(stream, kCount * sizeof(int32_t));
  const roundel::Tensor view = total.view(ROUNDEL_INT32, {kCount});
  std::vector<int32_t> values(kCount);
  total.write(values.data());
  int32_t step = 0;
  const int pair = settings["pair"] != 0 ? job.add_process_set({0, 1}) : 0;
  roundel::State state(job);
  state.set_completion(completion(settings));
  state.track("total", view);
  state.track("step", roundel::Tensor::scalar(step));
  const char* role = std::getenv("ROUNDEL_ROLE");
  const bool is_newcomer = role != nullptr && role == std::string("newcomer");
  bool is_right = true;
  (void)state.run([&] {
    std::cout << "training with " << job.size() << std::endl;
    for (; step < settings["steps"]; state.commit()) {
      total.read(values.data());
      is_right = is_right && values == std::vector<int32_t>(kCount, step);
      if (job.rank() == job.size() - 1) total.write(std::vector<int32_t>(kCount, step + 1).data());
      if (!is_newcomer && job.rank() == settings["victim"] && step == 3)
        check_cuda(cudaLaunchHostFunc(stream.get(), die_soon, nullptr));
      job.allreduce(view, view, {.op = ROUNDEL_MAX, .completion = completion(settings)});
      if (pair != 0 && job.process_set_rank(pair) >= 0)
        job.allreduce(view, view, {.op = ROUNDEL_MAX, .process_set = pair});
      ++step;
    }
  });
  return is_right;
}

}  // namespace

int main(int argc, char** argv) try {
  Settings settings{{"steps", -1},  {"generations", 1}, {"pair", 0}, {"quitter", -1},
                    {"victim", -1}, {"elastic", 0},     {"gpu", -1}, {"launch", 0}};
  for (const std::string& argument : std::vector<std::string>(argv + 1, argv + argc)) {
    settings.at(argument.substr(0, argument.find('='))) = std::stol(argument.substr(argument.find('=') + 1));
  }
  for (long generation = 0; generation < settings["generations"]; ++generation) {
    if (settings["elastic"] != 0 ? run_elastic(settings) : run_generation(settings)) continue;
    std::cout << "WRONG RESULT" << std::endl;
    return 3;
  }
  std::cout << "done" << std::endl;
  return 0;
} catch (const std::exception& error) {
  std::cout << error.what() << std::endl;
  return 1;
}
