// Claims that a tensor is on a GPU, in a program that has no CUDA of its own, and goes on on the CPU.
#include <iostream>
#include <roundel/roundel.hpp>

int main() try {
  const roundel::Context job;
  std::vector<int> values{1};
  try {
    const roundel::Tensor claimed = roundel::Tensor(values).on_device(ROUNDEL_CUDA, 0, nullptr);
    job.allreduce(claimed, claimed);
  } catch (const roundel::Error& error) {
    std::cout << error.status() << ' ' << error.what() << '\n';
  }
  job.allreduce(values, values, {.op = ROUNDEL_SUM});
  std::cout << values[0] << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
