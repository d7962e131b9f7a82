// For jobs of many ranks. Rank 0 prints how many elements were wrong on all ranks together, and the most
// descriptors and memory that one has.
//
//   many_ranks collectives   an alltoall with uneven splits, and the other collectives
//   many_ranks pairs         every rank sends to all on other hosts at once; the last host begins late
#include <sys/resource.h>

#include <cmath>
#include <filesystem>
#include <iostream>
#include <numeric>
#include <roundel/roundel.hpp>

namespace {

using Numbers = std::vector<int64_t>;

int64_t element(int64_t sender, int64_t receiver, int64_t index) {
  return (sender << 40) + (receiver << 20) + index;
}

int64_t count_wrong(const Numbers& got, const Numbers& wanted) {
  if (got.size() != wanted.size()) return std::ssize(got) + std::ssize(wanted);
  return std::inner_product(got.begin(), got.end(), wanted.begin(), int64_t{0}, std::plus<>(),
                            std::not_equal_to<>());
}

int64_t check_alltoall(const roundel::Context& job) {
  // Some pairs have nothing, and each rank has a few large parts.
  const auto rows = [](int sender, int receiver) {
    return (sender + 3 * receiver) % 97 == 5 ? 3'000 : (2 * sender + receiver) % 5;
  };
  Numbers splits;
  Numbers input;
  Numbers wanted_splits;
  Numbers wanted;
  for (int peer = 0; peer < job.size(); ++peer) {
    splits.push_back(rows(job.rank(), peer));
    for (int row = 0; row < splits.back(); ++row) input.push_back(element(job.rank(), peer, row));
    wanted_splits.push_back(rows(peer, job.rank()));
    for (int row = 0; row < wanted_splits.back(); ++row) wanted.push_back(element(peer, job.rank(), row));
  }
  Numbers output;
  Numbers received(job.size());
  job.alltoall(input, output, {splits, received});
  return count_wrong(output, wanted) + count_wrong(received, wanted_splits);
}

int64_t check_allreduce(const roundel::Context& job) {
  const int64_t ranks = job.size();
  Numbers values(40'001);
  std::iota(values.begin(), values.end(), job.rank());
  Numbers wanted;
  for (int64_t i = 0; i < std::ssize(values); ++i) wanted.push_back(i * ranks + ranks * (ranks - 1) / 2);
  job.allreduce(values, values, {.op = ROUNDEL_SUM});
  return count_wrong(values, wanted);
}

int64_t check_gathers(const roundel::Context& job) {
  constexpr int kBlock = 9;
  Numbers all(size_t{kBlock} * job.size());
  std::iota(all.begin(), all.end(), 1);
  Numbers own(kBlock);
  std::iota(own.begin(), own.end(), 1 + kBlock * job.rank());
  Numbers everywhere;
  job.allgather(own, everywhere);

  const int root = job.size() / 3;
  const bool is_root = job.rank() == root;
  Numbers gathered(is_root ? all.size() : 0);
  job.gather(own, gathered, root);
  Numbers block(kBlock);
  job.scatter(gathered, block, root);
  return count_wrong(everywhere, all) + (is_root ? count_wrong(gathered, all) : 0) + count_wrong(block, own);
}

// Adasum adds orthogonal vectors.
int64_t check_adasum(const roundel::Context& job) {
  std::vector<double> values(job.size());
  values[job.rank()] = job.rank() + 1;
  job.allreduce(values, values, {.op = ROUNDEL_ADASUM});
  int64_t wrong = 0;
  for (int rank = 0; rank < job.size(); ++rank) wrong += std::abs(values[rank] - (rank + 1)) < 1e-9 ? 0 : 1;
  return wrong;
}

int64_t check_pairs(const roundel::Context& job) {
  constexpr int kStartTag = 1;
  const int first_late = job.size() - job.local_size();
  Numbers start(1);
  if (job.rank() >= first_late) job.recv(start, 0, kStartTag);

  Numbers sent(job.size());
  Numbers got(job.size());
  Numbers wanted(job.size());
  std::vector<roundel::Request> prompt;
  std::vector<roundel::Request> late;
  for (int peer = 0; peer < job.size(); ++peer) {
    if (peer / job.local_size() == job.cross_rank()) continue;
    sent[peer] = element(job.rank(), peer, 1);
    wanted[peer] = element(peer, job.rank(), 1);
    std::vector<roundel::Request>& requests = peer < first_late ? prompt : late;
    requests.push_back(job.send_async(roundel::Tensor::scalar(sent[peer]), peer));
    requests.push_back(job.recv_async(roundel::Tensor::scalar(got[peer]), peer));
  }
  for (roundel::Request& request : prompt) request.wait();
  for (int peer = first_late; job.rank() == 0 && peer < job.size(); ++peer) job.send(start, peer, kStartTag);
  for (roundel::Request& request : late) request.wait();
  return count_wrong(got, wanted);
}

}  // namespace

int main(int count, char** words) try {
  const roundel::Context job;
  int64_t wrong = 0;
  if (count > 1 && std::string_view(words[1]) == "pairs") {
    wrong = check_pairs(job);
  } else {
    for (const auto check : {check_alltoall, check_allreduce, check_gathers, check_adasum})
      wrong += check(job);
  }
  job.allreduce(roundel::Tensor::scalar(wrong), roundel::Tensor::scalar(wrong), {.op = ROUNDEL_SUM});

  rusage usage{};
  ::getrusage(RUSAGE_SELF, &usage);
  Numbers most{std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {}), usage.ru_maxrss};
  job.allreduce(most, most, {.op = ROUNDEL_MAX});
  if (job.rank() == 0)
    std::cout << job.size() << " ranks, " << wrong << " wrong, " << most[0] << " descriptors, " << most[1]
              << " KiB\n";
  return wrong == 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
