#include <sched.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <random>

#include "collectives/shm/chain.h"
#include "collectives/shm/copy.h"
#include "collectives/shm/pipeline.h"
#include "collectives/shm/reduce.h"
#include "common/concat.h"
#include "tests/support/cluster.h"
#include "tests/support/reference.h"

namespace roundel::tests {
namespace {

namespace shm = collectives::shm;
using collectives::Interrupted;
using collectives::Operator;
using collectives::Part;
using collectives::Reduction;
using shm::LocalGroup;

/// Ranks that are not `crowded` take the chain however few cores there are.
void run_on_host(int ranks, const std::function<void(LocalGroup&)>& body, bool crowded = false) {
  Cluster cluster({ranks});
  const auto join = [&](Cluster::Rank& rank) {
    LocalGroup local(rank.layout(), 0, "host", rank, cluster.alarm(), crowded);
    body(local);
  };
  cluster.run(join, [&] { cluster.alarm().raise(); });
}

TEST_CASE("ranks that share cores know it, and still reduce and broadcast what would suit a chain") {
  constexpr int kRanks = 9;
  cpu_set_t allowed;
  REQUIRE(::sched_getaffinity(0, sizeof allowed, &allowed) == 0);
  const bool crowded = GENERATE(false, true);
  const auto body = [&](LocalGroup& local) {
    Bytes values(1 << 20, static_cast<std::byte>(local.me()));
    shm::reduce(local, {}, values.data(), values.data(), values.size());
    expect(values == Bytes(values.size(), std::byte{36}), "the sum");
    values = Bytes(values.size(), static_cast<std::byte>(local.me()));
    shm::broadcast(local, values.data(), values.data(), values.size(), 3);
    expect(values == Bytes(values.size(), std::byte{3}), "the root's bytes");
    expect(local.have_a_core_each() == (!crowded || CPU_COUNT(&allowed) >= kRanks),
           "the cores to be counted");
  };
  run_on_host(kRanks, body, crowded);
}

TEST_CASE("only the last to arrive at a combining tree gets the votes, in any order") {
  const int ranks = GENERATE(2, 8, 9, 64, 65, 128, 513);
  std::vector<shm::CombiningTree::Node> nodes(shm::CombiningTree::nodes_for(ranks));
  const shm::CombiningTree tree(nodes.data(), ranks);
  std::vector<int> order(ranks);
  std::iota(order.begin(), order.end(), 0);
  for (const int voters : {ranks, 0, ranks / 2}) {
    std::shuffle(order.begin(), order.end(), std::mt19937(voters));
    const auto is_early = [&](int rank) { return !tree.arrive(rank, rank < voters); };
    CHECK(std::all_of(order.begin(), order.end() - 1, is_early));
    CHECK(tree.arrive(order.back(), order.back() < voters) == static_cast<uint32_t>(voters));
  }
}

TEST_CASE("a step shows every rank's box to all, and tells whose tensors are in the heap") {
  const int ranks = GENERATE(8, 9, 70);
  run_on_host(ranks, [&](LocalGroup& local) {
    for (int step = 0; step < 12; ++step) {
      const int in_heap = std::array{0, 1, ranks - 1, ranks}[step % 4];
      *local.outbox() = static_cast<std::byte>(step + local.me());
      const auto told =
          local.publish(local.me() < in_heap ? LocalGroup::HeapTensors{0} : LocalGroup::HeapTensors{});
      expect((told == LocalGroup::InHeap::kNone) == (in_heap == 0), "none only without any");
      expect((told == LocalGroup::InHeap::kAll) == (in_heap == ranks), "all only with all");
      for (int peer = 0; peer < ranks; ++peer)
        expect(*local.inbox(peer) == static_cast<std::byte>(step + peer), "this step's byte");
    }
  });
}

TEST_CASE("a rank that closes interrupts a step of many, and is named") {
  run_on_host(11, [&](LocalGroup& local) {
    local.publish();
    if (local.me() == 9) return local.close();
    int named = Interrupted::kNoPeer;
    try {
      local.publish();
    } catch (const Interrupted& interruption) {
      named = interruption.peer();
    }
    expect(named == 9, "an interruption by rank 9");
  });
}

TEST_CASE("a rank that closes interrupts a chain on both sides of it") {
  run_on_host(9, [&](LocalGroup& local) {
    Bytes values(1 << 20);
    const Part whole{values.data(), values.data(), {0, values.size()}};
    local.publish();
    bool is_interrupted = local.me() == 4;
    try {
      if (local.me() != 4) shm::reduce_along_chain(local, {}, shm::Parts({&whole, 1}, 1));
    } catch (const Interrupted&) {
      is_interrupted = true;
    }
    local.close();
    expect(is_interrupted, "an interruption");
  });
}

TEST_CASE("shares and the chain both give the bits of a fold in rank order") {
  using enum DataType;
  constexpr int kRanks = 9;
  const Reduction reduction = GENERATE(values<Reduction>({
      {kFloat32, kFloat32},
      {kFloat64, kFloat64, Operator::kSum, kRanks, 0.1, 7},
      {kBfloat16, kBfloat16, Operator::kSum, kRanks, 3},
      {kInt64, kInt64, Operator::kSum, kRanks, 0.5, 3},
  }));
  const size_t size = size_of(reduction.input);
  const size_t count = kRanks * shm::Pipeline::kSlotBytes / size + 5;
  const auto make_values = is_floating(reduction.input) ? inexact_values : sample_values;
  // Each rank's input begins one element further in.
  const Bytes values = make_values(reduction.input, count + kRanks, 1);
  std::vector<Bytes> inputs(kRanks);
  for (size_t rank = 0; rank < kRanks; ++rank)
    inputs[rank].assign(&values[rank * size], &values[(rank + count) * size]);
  const Bytes wanted = reference_reduce(reduction, inputs);

  run_on_host(kRanks, [&](LocalGroup& local) {
    const std::byte* input = inputs[local.me()].data();
    for (const size_t taken : {count, count - 6, size_t{3}}) {
      expect(shm::Pipeline::suits_chain(local, taken * size) == (taken == count),
             "a chain only for the longest");
      Bytes output(taken * size);
      shm::reduce(local, reduction, input, output.data(), taken);
      expect(output == Bytes(wanted.data(), wanted.data() + taken * size), concat("the fold of ", taken));
    }
    Bytes own = inputs[local.me()];
    Bytes apart(&own[7 * size], &own[9000 * size]);
    const std::array<Part, 4> parts{{{own.data(), own.data(), {0, 7}},
                                     {nullptr, nullptr, {7, 0}},
                                     {apart.data(), &own[7 * size], {7, 8993}},
                                     {&own[9000 * size], &own[9000 * size], {9000, count - 9000}}}};
    shm::reduce_parts(local, reduction, parts);
    expect(own == wanted, "the fold of several tensors");
  });
}

TEST_CASE("pipelined broadcasts of any length follow one another, from any root") {
  const int ranks = GENERATE(2, 3, 10);
  const Bytes sent = random_bytes(1'400'100, 1);
  run_on_host(ranks, [&](LocalGroup& local) {
    size_t skipped = 0;
    for (const int root : {0, ranks / 2, ranks - 1}) {
      for (const size_t bytes : {1'400'003, 16'384, 16'385, 600'001}) {
        const std::byte* input = &sent[++skipped];
        Bytes output(bytes);
        shm::broadcast(local, local.me() == root ? input : nullptr, output.data(), bytes, root);
        expect(output == Bytes(input, input + bytes), concat(bytes, " bytes from rank ", root));
      }
    }
  });
}

}  // namespace
}  // namespace roundel::tests
