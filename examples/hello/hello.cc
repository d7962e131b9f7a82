// Sums 1, 2, ... over the ranks, through the C++ header.
#include <roundel/roundel.hpp>

#include <array>
#include <iostream>

int main() {
  try {
    const roundel::Context job;
    std::array values{job.rank() + 1};
    job.allreduce(values, values, {.op = ROUNDEL_SUM});
    std::cout << "rank " << job.rank() << " of " << job.size() << ": sum " << values[0] << '\n';
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "hello_cpp: " << error.what() << '\n';
    return 1;
  }
}
