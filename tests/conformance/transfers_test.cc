#include <unistd.h>

#include <csignal>
#include <deque>
#include <fstream>
#include <future>
#include <thread>

#include "tests/conformance/worker.h"

namespace roundel::tests {
namespace {

using Catch::Contains;

int next_of(const Context& job) { return (job.rank() + 1) % job.size(); }
int previous_of(const Context& job) { return (job.rank() + job.size() - 1) % job.size(); }

void await_stop_of(pid_t process) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(60);
  for (std::string status; status.find(") T ") == std::string::npos;) {
    if (std::chrono::steady_clock::now() > deadline) FAIL("it has not stopped: " << status);
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    std::getline(std::ifstream("/proc/" + std::to_string(process) + "/stat"), status);
  }
}

TEST_CASE("tensors of every size go round a ring") {
  const Context job;
  if (job.size() == 1) return;
  for (const int64_t count : {0, 1, 4096, 4097, 1'000'003}) {
    const Values own = Values::sample(DataType::kFloat32, {count}, job.rank());
    const Values got = own.zeroed();
    Request sent = job.send_async(own.view(), next_of(job));
    REQUIRE(job.recv(got.view(), previous_of(job)) == previous_of(job));
    sent.wait();
    REQUIRE(got.bytes == Values::sample(DataType::kFloat32, {count}, previous_of(job)).bytes);
  }
  job.barrier();
}

TEST_CASE("a receive takes the oldest send of its tag and group") {
  const Context job;
  if (job.size() == 1) return;
  const std::array sets{0, job.create_group("other", first_ranks(job.size()))};
  const auto length = [](int i) { return i % 5 == 0 ? 50'000 : 3; };
  constexpr int kSends = 120;
  std::deque<std::vector<int>> values;
  std::vector<Request> requests;
  requests.reserve(kSends);
  for (int i = 0; i < kSends; ++i) {
    requests.push_back(
        job.send_async(values.emplace_back(length(i), i), next_of(job), i % 3, {.process_set = sets[i % 2]}));
  }
  for (int first = 5; first >= 0; --first) {
    for (int i = first; i < kSends; i += 6) {
      std::vector<int> got(length(i));
      job.recv(got, previous_of(job), i % 3, {.process_set = sets[i % 2]});
      REQUIRE(got.back() == i);
    }
  }
  for (Request& request : requests) request.wait();
  job.destroy_group(sets[1]);
}

TEST_CASE("a receive from any rank says whose tensor it has got") {
  const Context job;
  if (job.size() == 1) return;
  for (const size_t count : {1, 100'000}) {
    std::vector<int> values(count, job.rank());
    std::vector<int> senders{0};
    if (job.rank() != 0) job.send(values, 0, 7);
    while (job.rank() == 0 && std::ssize(senders) < job.size()) {
      senders.push_back(job.recv(values, ROUNDEL_ANY_SOURCE, 7));
      REQUIRE(values.back() == senders.back());
    }
    std::ranges::sort(senders);
    if (job.rank() == 0) REQUIRE(senders == first_ranks(job.size()));
    job.barrier();
  }
}

TEST_CASE("a posted receive holds up no collective, and finishes with nobody waiting for it") {
  const Context job;
  if (job.size() == 1) return;
  std::vector<int> got(100'000);
  int32_t source = -1;
  std::promise<roundel_status> outcome;
  auto callback = [&](roundel_status status, const char* /*error*/) { outcome.set_value(status); };
  Request posted = job.recv_async(got, ROUNDEL_ANY_SOURCE, 0, {}, &source);
  posted.on_completion(callback);
  CHECK_FALSE(posted.wait_for(std::chrono::milliseconds(30)));
  require_usable(job);
  const std::vector<int> own(got.size(), job.rank());
  const Request sent = job.send_async(own, next_of(job));
  REQUIRE(outcome.get_future().get() == ROUNDEL_OK);
  posted.wait();
  CHECK(source == previous_of(job));
  CHECK(got.back() == source);
  REQUIRE(roundel_wait(sent.get(), -1) == ROUNDEL_OK);
  job.barrier();
}

TEST_CASE("threads send, receive and reduce at once") {
  const Context job;
  if (job.size() == 1) return;
  const auto circulate = [&](int tag) {
    bool is_right = true;
    for (int turn = 0; turn < 30; ++turn) {
      const std::vector<int> own(turn % 4 == 0 ? 30'000 : 2, turn + tag);
      std::vector<int> got(own.size());
      Request received = job.recv_async(got, previous_of(job), tag);
      job.send(own, next_of(job), tag);
      received.wait();
      is_right = is_right && got == own;
    }
    return is_right;
  };
  auto first = std::async(std::launch::async, circulate, 1);
  auto second = std::async(std::launch::async, circulate, 2);
  for (int turn = 0; turn < 20; ++turn) require_usable(job);
  CHECK(first.get());
  CHECK(second.get());
  job.barrier();
}

TEST_CASE("both ranks learn of a message of another size or type") {
  const Context job;
  for (const size_t count : {3, 90'000}) {
    if (job.size() == 1 || (job.rank() != 0 && job.rank() != job.size() - 1)) break;
    std::vector<float> floats(count + (job.rank() == 0 ? 0 : 1));
    std::vector<int> integers(count);
    const auto transfer = [&](const Tensor& received) {
      return error_of(ROUNDEL_MISMATCH, [&] {
        job.rank() == 0 ? job.send(floats, job.size() - 1, 4) : (void)job.recv(received, 0, 4);
      });
    };
    CHECK_THAT(transfer(floats), Contains("the size of a message with tag 4") &&
                                     Contains("rank 0: sends " + std::to_string(count) + " of float32") &&
                                     Contains("receives " + std::to_string(count + 1) + " of float32"));
    CHECK_THAT(transfer(integers), Contains("the type of") && Contains("of int32"));
  }
  require_usable(job);
}

TEST_CASE("a bad send or receive is refused") {
  const Context job;
  std::vector<int> values(1);
  const auto refusal = [&](int peer, const Options& options = {}) {
    return error_of(ROUNDEL_INVALID_ARGUMENT, [&] { job.send(values, peer, 0, options); });
  };
  CHECK_THAT(refusal(job.rank()), Contains("itself"));
  CHECK_THAT(refusal(job.size()), Contains("this send is among"));
  CHECK_THAT(refusal(ROUNDEL_ANY_SOURCE), Contains("this send is among"));
  CHECK_THAT(refusal(0, {"named"}), Contains("matches by its tag"));
  CHECK_THAT(refusal(0, {.timeout = std::chrono::seconds(-1)}), Contains("use 0 for none"));
  const int own = job.create_group("own", {job.rank()});
  CHECK_THAT(error_of(ROUNDEL_INVALID_ARGUMENT,
                      [&] { job.recv(values, ROUNDEL_ANY_SOURCE, 0, {.process_set = own}); }),
             Contains("itself"));
  require_usable(job);
}

TEST_CASE("a message arrives although its other side shuts down at once", "[cpu]") {
  for (const size_t count : {1, 2'000'000}) {
    const Context job;
    const int last = job.size() - 1;
    std::vector<int> values(count, job.rank());
    if (last == 0) return;
    if (job.rank() == 0) {
      job.send(values, last);
    } else if (job.rank() == last) {
      job.recv(values, 0);
      CHECK(values.back() == 0);
    } else {
      CHECK_THAT(error_of(ROUNDEL_ABORTED, [&] { job.recv(values, 0, 1); }),
                 Contains("receive from rank 0 with tag 1 failed"));
    }
  }
}

// Rank 0 is stopped while the last rank answers it and rank 1 leaves, so it learns of both at once.
// Hidden, since the ranks signal each other, which those on other machines cannot.
TEST_CASE("when a third rank leaves, the sends that were received finish, and the others fail",
          "[.signals][cpu]") {
  const bool also_sends_to_leaver = GENERATE(false, true);
  const Context job;
  const int last = 2;
  REQUIRE(job.size() == 3);
  std::vector<int> sender{::getpid()};
  job.broadcast(sender, 0);
  std::vector<int> values{job.rank()};
  if (job.rank() == 0) {
    for (const int rank : {1, last}) job.send(values, rank);
    std::vector<Request> unwanted;
    if (also_sends_to_leaver) unwanted.push_back(job.send_async(values, 1, 1));
    unwanted.push_back(job.send_async(values, last, 1));
    Request wanted = job.send_async(values, last, 2);
    std::raise(SIGSTOP);
    CHECK_NOTHROW(wanted.wait());
    // Sooner than the 10 s after which a rank gives up, and while the last rank is still there.
    for (Request& each : unwanted)
      CHECK_THAT(
          error_of(ROUNDEL_ABORTED, [&] { static_cast<void>(each.wait_for(std::chrono::seconds(8))); }),
          Contains("with tag 1 failed"));
    std::raise(SIGSTOP);
  } else if (job.rank() == 1) {
    for (const int rank : {0, last}) job.recv(values, rank);
  } else {
    job.recv(values, 0);
    await_stop_of(sender[0]);
    job.recv(values, 0, 2);
    job.send(values, 1);
    CHECK_THAT(error_of(ROUNDEL_ABORTED, [&] { job.recv(values, 1); }), Contains(" left the job"));
    ::kill(sender[0], SIGCONT);
    await_stop_of(sender[0]);
    ::kill(sender[0], SIGCONT);
  }
}

}  // namespace
}  // namespace roundel::tests
