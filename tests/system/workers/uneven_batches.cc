// Ranks have 5, 7, 9 and so on batches, and forget to call join.
#include <iostream>
#include <roundel/roundel.hpp>

int main() try {
  const roundel::Context job;
  const int batches = 5 + 2 * job.rank();
  for (int batch = 0; batch < batches; ++batch) {
    const std::vector<int64_t> indices(job.rank() + 1, batch);
    std::vector<int64_t> all;
    job.allgather(indices, all, {"indices"});
  }
  std::cout << "finished " << batches << " batches\n";
  return 0;
} catch (const std::exception& error) {
  std::cout << error.what() << std::endl;
  return 1;
}
