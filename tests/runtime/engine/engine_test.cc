// The engine with threads as ranks, where ThreadSanitizer sees all of them. tests/conformance has real
// processes.
#include "runtime/engine/engine.h"

#include <deque>
#include <latch>
#include <numeric>
#include <random>

#include "common/concat.h"
#include "tests/support/cluster.h"

namespace roundel::tests {
namespace {

using runtime::AbortState;
using runtime::Engine;

/// An engine on every rank of a cluster, with the agents' part played by direct calls.
class Job {
 public:
  explicit Job(const Hosts& hosts) : cluster_(hosts), members_(cluster_.size()), formed_(cluster_.size()) {
    std::vector<runtime::Topology::Host> named;
    for (const int workers : hosts) named.push_back({concat("host", named.size()), workers});
    for (int rank = 0; rank < size(); ++rank) {
      Member& member = members_[rank];
      member.topology.emplace(named, rank, 0, size());
      member.abort_state.emplace(
          *member.topology, AbortState::Hooks{[&member] { member.engine->wind_down(); }, [](const auto&) {}});
    }
  }

  [[nodiscard]] int size() const { return cluster_.size(); }

  void announce_departure(int rank, const std::string& reason, bool orderly) {
    for (Member& member : members_) member.abort_state->on_departure(rank, reason, orderly);
  }

  void run(const std::function<void(Engine&, int rank)>& body) {
    cluster_.run(
        [&](Cluster::Rank& rank) {
          Member& member = members_[rank.rank()];
          const runtime::Rounds::Settings settings{.fusion_threshold = 1 << 20, .crowded = true};
          member.engine.emplace(std::make_unique<runtime::Rounds>(rank.layout(), "test", rank,
                                                                  member.abort_state->alarm(), settings),
                                *member.abort_state);
          formed_.arrive_and_wait();
          body(*member.engine, rank.rank());
        },
        [this] { announce_departure(0, "another rank failed the test", false); });
  }

 private:
  struct Member {
    std::optional<runtime::Topology> topology;
    std::optional<AbortState> abort_state;
    std::optional<Engine> engine;
  };

  Cluster cluster_;
  std::deque<Member> members_;
  std::latch formed_;
};

/// An in-place sum of int32, in which rank r brings `base + r` in every element.
struct Sum : runtime::Operation {
  Sum(const std::string& name, size_t count, int first_value, int rank)
      : values(count, first_value + rank), base(first_value) {
    description = {
        name, 0, {.kind = runtime::Kind::kAllreduce}, {{runtime::DataType::kInt32, {int64_t(count)}}}};
    auto* bytes = reinterpret_cast<std::byte*>(values.data());
    buffers = {{bytes, bytes}};
  }

  void expect_result(int size) const {
    expect(!failure, concat(description.name, " to succeed, not: ", failure ? failure->what() : ""));
    const std::vector<int32_t> wanted(values.size(), base * size + size * (size - 1) / 2);
    expect(values == wanted, concat("the right sum in ", description.name));
  }

  std::vector<int32_t> values;
  int base;
};

TEST_CASE("named operations match in any order, from several threads") {
  Job job(GENERATE(from_range(varied_layouts())));
  const int seed = GENERATE(1, 2, 3);
  INFO("seed " << seed);
  job.run([&](Engine& engine, int rank) {
    std::deque<Sum> sums;
    for (int i = 0; i < 60; ++i) sums.emplace_back(concat("sum", i), i % 10 == 0 ? 40'000 : i * 7, i, rank);
    std::vector<Sum*> order;
    order.reserve(sums.size());
    for (Sum& sum : sums) order.push_back(&sum);
    std::mt19937 random(seed * 100 + rank);
    std::shuffle(order.begin(), order.end(), random);

    const auto submit_and_wait = [&](std::span<Sum*> part) {
      for (Sum* sum : part) {
        engine.start(*sum);
        if (sum->base % 3 == rank % 3) std::this_thread::yield();
      }
      for (Sum* sum : part) engine.wait(*sum);
    };
    {
      const std::jthread other(submit_and_wait, std::span(order).first(30));
      submit_and_wait(std::span(order).subspan(30));
    }
    for (const Sum& sum : sums) sum.expect_result(job.size());
  });
}

TEST_CASE("blocking calls on two threads may cross between ranks") {
  Job job(GENERATE(Hosts{2}, Hosts{1, 1}, Hosts{2, 1}));
  job.run([&](Engine& engine, int rank) {
    for (int step = 0; step < 100; ++step) {
      Sum first(rank == 0 ? "a" : "b", 5, step, rank);
      Sum second(rank == 0 ? "b" : "a", 5, step, rank);
      {
        const std::jthread other([&] { engine.run(second); });
        engine.run(first);
      }
      first.expect_result(job.size());
      second.expect_result(job.size());
    }
  });
}

TEST_CASE("matching goes on after more descriptions than the catalog keeps") {
  Job job(Hosts{1, 1});
  job.run([&](Engine& engine, int rank) {
    // Until the end one rank has an operation that the other lacks, so every round negotiates.
    Sum late("late", 1, 0, rank);
    if (rank == 0) engine.start(late);
    for (int wave = 0; wave < 20; ++wave) {
      std::deque<Sum> sums;
      for (int i = 0; i < 500; ++i) engine.start(sums.emplace_back("", 1, i, rank));
      for (const Sum& sum : sums) engine.wait(sum);
      for (const Sum& sum : sums) sum.expect_result(job.size());
    }
    if (rank == 1) engine.start(late);
    engine.wait(late);
    late.expect_result(job.size());
  });
}

TEST_CASE("a departure fails pending and later operations with its reason") {
  Job job(GENERATE(Hosts{3}, Hosts{1, 1, 1}, Hosts{2, 2}, Hosts{3, 1, 2}));
  const bool orderly = GENERATE(false, true);
  std::latch submitted(job.size());
  job.run([&](Engine& engine, int rank) {
    Sum pending("pending", 10, 0, rank);
    if (rank != 1) engine.start(pending);
    submitted.arrive_and_wait();
    if (rank == 1) return job.announce_departure(1, "rank 1 is gone", orderly);

    engine.wait(pending);
    expect(pending.failure &&
               std::string(pending.failure->what()).starts_with("allreduce 'pending' failed: rank 1 is gone"),
           "the reason");
    try {
      engine.run(pending);
      expect(false, "a refusal");
    } catch (const Failure& failure) {
      expect(failure.kind() == Failure::Kind::kAborted, "the same failure again");
    }
  });
}

}  // namespace
}  // namespace roundel::tests
