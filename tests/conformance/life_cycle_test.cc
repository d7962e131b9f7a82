#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>

#include "tests/conformance/worker.h"

namespace roundel::tests {
namespace {

using Catch::Contains;

int variable_or(const char* name, int fallback) {
  const char* value = std::getenv(name);
  return value == nullptr ? fallback : std::stoi(value);
}

ptrdiff_t open_descriptors() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

TEST_CASE("ranks and sizes are those of the launcher's variables") {
  const Context job;
  CHECK(job.rank() == variable_or("HOROVOD_RANK", 0));
  CHECK(job.size() == variable_or("HOROVOD_SIZE", 1));
  CHECK(job.local_rank() == variable_or("HOROVOD_LOCAL_RANK", 0));
  CHECK(job.local_size() == variable_or("HOROVOD_LOCAL_SIZE", 1));
  CHECK(job.cross_rank() == variable_or("HOROVOD_CROSS_RANK", 0));
  CHECK(job.cross_size() == variable_or("HOROVOD_CROSS_SIZE", 1));
  std::vector<int> bounds{job.local_size(), -job.local_size()};
  job.allreduce(bounds, bounds, {.op = ROUNDEL_MAX});
  CHECK(roundel_is_homogeneous(job.get()) == (bounds[0] == -bounds[1] ? 1 : 0));
}

TEST_CASE("init and shutdown can be repeated, and leave no descriptor open", "[cpu]") {
  const ptrdiff_t before = open_descriptors();
  for (int generation = 0; generation < 20; ++generation) {
    const Context job;
    job.barrier_async().wait();
    require_usable(job);
  }
  CHECK(open_descriptors() == before);
}

TEST_CASE("an ID reaches every rank, keeps its first value, and ends with its generation") {
  for (const std::string& value :
       {std::string("one\0\xff", 5), std::string(ROUNDEL_MAX_ID_BYTES, 'x'), std::string()}) {
    const Context job;
    if (job.rank() == job.size() - 1) job.publish_id("nccl/0", value);
    REQUIRE(job.fetch_id("nccl/0") == value);
    job.publish_id("nccl/0", "too late");
    job.barrier();
    REQUIRE(job.fetch_id("nccl/0") == value);
    job.barrier();
  }
}

TEST_CASE("a rank that shuts down fails the others' operations by name") {
  std::optional<Context> job(std::in_place);
  if (job->rank() == 0) {
    Request unfinished = job->barrier_async({"only on rank 0"});
    const bool alone = job->size() == 1;
    if (alone) unfinished.wait();
    job.reset();
    if (!alone)
      REQUIRE_THAT(error_of(ROUNDEL_ABORTED, [&] { unfinished.wait(); }), Contains("has shut down"));
    return;
  }
  REQUIRE_THAT(error_of(ROUNDEL_ABORTED, [&] { job->barrier({"next"}); }),
               Contains("barrier 'next' failed: rank 0 on "));
  REQUIRE_THAT(error_of(ROUNDEL_ABORTED, [&] { (void)job->fetch_id("never"); }), Contains("rank 0 on "));
}

TEST_CASE("abort fails every rank with its reason, and the next generation works") {
  {
    const Context job;
    // An abort interrupts even init, so wait until every rank is past it.
    job.publish_id("ready " + std::to_string(job.rank()), "");
    for (int rank = 0; job.rank() == 0 && rank < job.size(); ++rank)
      (void)job.fetch_id("ready " + std::to_string(rank));
    if (job.rank() == 0) job.abort("the loss is NaN\n\xff");
    REQUIRE_THAT(error_of(ROUNDEL_ABORTED, [&] { job.barrier(); }),
                 Contains("rank 0 on ") && Contains("aborted the job: the loss is NaN\\x0a\\xff"));
  }
  require_usable(Context());
}

TEST_CASE("a forked child is refused, and harms nothing") {
  const Context job;
  job.barrier_async().wait();
  const pid_t child = ::fork();
  if (child == 0) {
    const bool refused = roundel_barrier(job.get(), nullptr) == ROUNDEL_INVALID_ARGUMENT;
    roundel_abort(job.get(), "from the child");
    roundel_shutdown(job.get());
    ::_exit(refused ? 0 : 1);
  }
  int status = -1;
  ::waitpid(child, &status, 0);
  CHECK(status == 0);
  require_usable(job);
}

}  // namespace
}  // namespace roundel::tests
