// Reduces and broadcasts a tensor whose count does not fit into 32 signed bits, on two ranks.
#include <algorithm>
#include <iostream>
#include <roundel/roundel.hpp>

int main() try {
  constexpr size_t kCount = (size_t{1} << 31) + 1001;
  const roundel::Context job;
  std::vector<uint8_t> values(kCount, job.rank() + 1);
  values.back() = 100;
  job.allreduce(values, values, {.op = ROUNDEL_SUM});
  if (job.rank() == 1) values[kCount - 2] = 7;
  size_t wrong = values.front() == 3 && values[kCount - 3] == 3 && values.back() == 200 ? 0 : 1;
  job.broadcast(values, 1);

  const std::vector<uint8_t> threes(1 << 20, 3);
  for (size_t at = 0; at < kCount - 2; at += threes.size()) {
    wrong +=
        std::equal(&values[at], &values[std::min(at + threes.size(), kCount - 2)], threes.data()) ? 0 : 1;
  }
  wrong += values[kCount - 2] == 7 && values.back() == 200 ? 0 : 1;
  std::cout << kCount << " elements, " << wrong << " wrong\n";
  return 0;
} catch (const std::exception& error) {
  std::cout << error.what() << '\n';
  return 1;
}
