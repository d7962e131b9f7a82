#include <optional>

#include "tests/conformance/worker.h"

namespace roundel::tests {
namespace {

using Catch::Contains;

bool contains(const std::vector<int>& ranks, int rank) {
  return std::count(ranks.begin(), ranks.end(), rank) != 0;
}

void check_operations(const Context& job, int set, const std::vector<int>& ranks) {
  const int size = static_cast<int>(ranks.size());
  REQUIRE(job.process_set_size(set) == size);
  if (!contains(ranks, job.rank())) {
    REQUIRE(job.process_set_rank(set) == -1);
    REQUIRE_THAT(error_of(ROUNDEL_INVALID_ARGUMENT, [&] { job.barrier({.process_set = set}); }),
                 Contains("is not in process set"));
    return;
  }
  REQUIRE(ranks[job.process_set_rank(set)] == job.rank());
  const Values values = Values::sample(DataType::kFloat32, {40'000}, job.rank());
  job.allreduce(values.view(), values.view(), {.process_set = set});
  REQUIRE(matches(values, expected_reduction(values, 0, ranks, size, {}), size, {}));

  std::vector<int> mine(size, job.rank());
  std::vector<int> got;
  job.alltoall(mine, got, {}, {.process_set = set});
  REQUIRE(got == ranks);
  job.broadcast(mine, ranks.back(), {.process_set = set});
  REQUIRE(mine[0] == ranks.back());
}

TEST_CASE("sets given at init are numbered in order") {
  const int size = Context().size();
  if (size < 3) return;
  std::vector<int> even = first_ranks(size);
  std::erase_if(even, [](int rank) { return rank % 2 != 0; });
  const std::vector<int> backwards{size - 1, size - 2};
  const std::vector<roundel_ranks> sets{{even.data(), even.size()}, {backwards.data(), backwards.size()}};
  const Context job({sizeof(roundel_init_options), -1, sets.data(), sets.size()});
  check_operations(job, 1, even);
  check_operations(job, 2, {size - 2, size - 1});
  require_usable(job);
}

TEST_CASE("init fails on every rank if their sets differ") {
  std::optional<Context> job(std::in_place);
  if (job->size() == 1) return;
  const int rank = job->rank();
  job.reset();
  const roundel_ranks only_me{&rank, 1};
  const roundel_init_options options{sizeof(roundel_init_options), -1, &only_me, rank == 0 ? 1U : 0U};
  REQUIRE_THAT(error_of(ROUNDEL_MISMATCH, [&] { job.emplace(options); }),
               Contains("rank 0: init with the sets [0]"));
}

TEST_CASE("a set that waits delays no set that overlaps it") {
  const Context job;
  if (job.size() < 3) return require_usable(job);
  const int last = job.size() - 1;
  const int waiting = job.add_process_set({0, 1});
  const int working = job.add_process_set({1, last});
  std::optional<Request> request;
  if (job.rank() == 1) request = job.barrier_async({"same name", waiting});
  if (job.rank() == 1 || job.rank() == last) job.barrier({"same name", working});
  check_operations(job, working, {1, last});
  job.barrier();
  REQUIRE_THAT(error_of(ROUNDEL_MISMATCH, [&] { job.remove_process_set(waiting); }),
               Contains("rank 1: remove set 1, in which it has operations under way"));
  if (job.rank() == 0) request = job.barrier_async({"same name", waiting});
  if (request) request->wait();
  job.remove_process_set(waiting);
}

TEST_CASE("sets come and go, and freed ids are reused oldest first") {
  const Context job;
  if (job.size() < 2) return require_usable(job);
  const int last = job.size() - 1;
  REQUIRE(job.add_process_set({0}) == 1);
  REQUIRE(job.add_process_set({last}) == 2);
  job.remove_process_set(2);
  job.remove_process_set(1);
  REQUIRE(job.process_set_size(1) == -1);
  for (int turn = 0; turn < 6; ++turn) {
    std::vector<int> ranks = first_ranks(job.size());
    std::erase(ranks, turn % job.size());
    const int set = job.add_process_set(ranks);
    REQUIRE(set == 2 - turn % 2);
    check_operations(job, set, ranks);
    job.remove_process_set(set);
  }
}

TEST_CASE("bad sets are refused on every rank") {
  const Context job;
  const auto refusal = [&](const std::vector<int>& ranks) {
    return error_of(ROUNDEL_INVALID_ARGUMENT, [&] { (void)job.add_process_set(ranks); });
  };
  CHECK_THAT(refusal({}), Contains("at least one rank"));
  CHECK_THAT(refusal({0, 0}), Contains("rank 0 twice"));
  CHECK_THAT(refusal({0, 99}), Contains("has rank 99"));
  CHECK_THAT(refusal(first_ranks(job.size())), Contains("process set 0 already has"));
  CHECK_THAT(error_of(ROUNDEL_INVALID_ARGUMENT, [&] { job.remove_process_set(0); }),
             Contains("cannot be removed"));
  CHECK_THAT(error_of(ROUNDEL_INVALID_ARGUMENT, [&] { job.remove_process_set(4); }),
             Contains("no process set 4"));
  if (job.size() > 1) {
    CHECK_THAT(error_of(ROUNDEL_MISMATCH, [&] { (void)job.add_process_set({job.rank()}); }),
               Contains("rank 0: add [0]") && Contains("rank 1: add [1]"));
  }
  require_usable(job);
}

}  // namespace
}  // namespace roundel::tests
