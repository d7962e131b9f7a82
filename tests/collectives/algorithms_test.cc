#include "collectives/algorithms/algorithms.h"

#include "collectives/schedules/planner.h"
#include "common/concat.h"
#include "tests/support/cluster.h"
#include "tests/support/reference.h"

namespace roundel::tests {
namespace {

using collectives::Group;
using collectives::Operator;
using collectives::Reduction;

TEST_CASE("allreduce matches the reference at sizes around every change of method") {
  Cluster cluster(GENERATE(from_range(varied_layouts())));
  const auto average = static_cast<uint32_t>(cluster.size());
  const std::vector<std::pair<Reduction, std::vector<size_t>>> cases{
      {{DataType::kFloat32, DataType::kFloat32}, {0, 1, 9, 4096, 4097, 16385, 65536, 300'007}},
      {{DataType::kFloat16, DataType::kFloat16, Operator::kSum, average, 2, 0.5}, {3, 32768, 300'007}},
      {{DataType::kInt8, DataType::kInt8, Operator::kProduct}, {5, 70'001}},
      {{DataType::kInt64, DataType::kInt64, Operator::kSum, average, 0.5, 3}, {2, 40'001}},
  };
  for (const auto& each : cases) {
    const Reduction& reduction = each.first;
    for (const size_t count : each.second) {
      std::vector<Bytes> inputs(cluster.size());
      for (size_t rank = 0; rank < inputs.size(); ++rank)
        inputs[rank] = sample_values(reduction.input, count, rank);
      const Bytes wanted = reference_reduce(reduction, inputs);
      INFO("type " << static_cast<int>(reduction.input) << ", count " << count);
      cluster.run_group([&](Group& group) {
        Bytes input = inputs[group.layout().me()];
        Bytes output(input.size());
        collectives::allreduce(group, reduction, input.data(), output.data(), count);
        expect(output == wanted, "the reference's result");
        expect(input == inputs[group.layout().me()], "the input to be left alone");
        collectives::allreduce(group, reduction, input.data(), input.data(), count);
        expect(input == wanted, "the reference's result in place");
      });
    }
  }
}

TEST_CASE("allreduce gives every rank the same bits when sums are rounded") {
  Cluster cluster(GENERATE(from_range(varied_layouts())));
  const size_t count = GENERATE(100, 100'000);
  std::vector<Bytes> results(cluster.size());
  cluster.run_group([&](Group& group) {
    Bytes& values = results[group.layout().me()];
    values = random_bytes(count * sizeof(float), group.layout().me());
    collectives::allreduce(group, {DataType::kFloat32, DataType::kFloat32}, values.data(), values.data(),
                           count);
  });
  for (const Bytes& result : results) CHECK((result == results[0]));
}

TEST_CASE("a reproducible group gives the bits of a fold in rank order, on any layout and at any offset") {
  using enum DataType;
  const auto [reduction, count] = GENERATE(table<Reduction, size_t>({
      {{kFloat32, kFloat32}, 70'001},
      {{kFloat32, kFloat32, Operator::kProduct, 1, 1.7, 0.3}, 20'001},
      {{kFloat32, kFloat32, Operator::kMin}, 20'001},
      {{kFloat16, kFloat16, Operator::kMax}, 301},
      {{kFloat16, kFloat16, Operator::kSum, 5, 3}, 70'001},
      {{kBfloat16, kBfloat16, Operator::kSum, 5}, 70'001},
      {{kFloat64, kFloat64, Operator::kSum, 5, 0.1, 7}, 530'001},  // More than a slab of two hosts.
  }));
  const size_t size = size_of(reduction.input);
  std::vector<Bytes> inputs(5);
  for (size_t rank = 0; rank < inputs.size(); ++rank)
    inputs[rank] = inexact_values(reduction.input, count, rank);
  const Bytes wanted = reference_reduce(reduction, inputs);
  const bool order_shows = reduction.op == Operator::kSum || reduction.op == Operator::kProduct;
  REQUIRE(order_shows != (reference_reduce(reduction, {inputs.rbegin(), inputs.rend()}) == wanted));

  const auto check_slice = [&, reduction = reduction](Group& group, collectives::Slice slice) {
    const auto part = [&](const Bytes& all, size_t from, size_t to) {
      return Bytes(all.data() + (slice.first + from) * size, all.data() + (slice.first + to) * size);
    };
    const int me = group.layout().me();
    const size_t n = slice.count;
    Bytes input = part(inputs[me], 0, n);
    for (const auto& offsets : {std::vector<size_t>{0, n / 7, n / 7, n / 2, n - 1, n}, {0, 0, 0, n, n, n}}) {
      Bytes block((offsets[me + 1] - offsets[me]) * size);
      collectives::reducescatter(group, reduction, input.data(), block.data(), offsets);
      expect(block == part(wanted, offsets[me], offsets[me + 1]), concat("the fold's block of ", n));
    }
    collectives::allreduce(group, reduction, input.data(), input.data(), n);
    expect(input == part(wanted, 0, n), concat("the fold of ", n, " elements"));
  };
  INFO("type " << static_cast<int>(reduction.input) << ", op " << static_cast<int>(reduction.op));
  for (const Hosts& hosts : {Hosts{5}, {4, 1}, {1, 4}, {3, 2}, {1, 3, 1}, {1, 1, 1, 2}}) {
    Cluster(hosts).run_group([&, count = count](Group& group) {
      group.make_reproducible();
      for (const collectives::Slice slice : {collectives::Slice{0, count}, {7, 1}, {33, 250}})
        check_slice(group, slice);
    });
  }
}

TEST_CASE("broadcast delivers the root's bytes from any root") {
  Cluster cluster(GENERATE(from_range(varied_layouts())));
  const size_t bytes = GENERATE(0, 1, 5000, 70'001, 1'200'003);
  const Bytes sent = random_bytes(bytes, 7);
  cluster.run_group([&](Group& group) {
    for (int root = 0; root < cluster.size(); ++root) {
      Bytes output(bytes);
      collectives::broadcast(group, group.layout().me() == root ? sent.data() : nullptr, output.data(), bytes,
                             root);
      expect(output == sent, concat(bytes, " bytes from rank ", root));
    }
  });
}

TEST_CASE("allgather joins uneven and empty parts in member order") {
  Cluster cluster(GENERATE(from_range(varied_layouts())));
  const size_t unit = GENERATE(0, 3, 9000, 150'001);
  std::vector<size_t> offsets{0};
  for (size_t member = 0; member < static_cast<size_t>(cluster.size()); ++member) {
    offsets.push_back(offsets.back() + (member + 2) % 3 * unit);
  }
  const Bytes all = random_bytes(offsets.back(), 3);
  cluster.run_group([&](Group& group) {
    Bytes output(all.size());
    collectives::allgather(group, all.data() + offsets[group.layout().me()], output.data(), offsets);
    expect(output == all, concat("all parts of about ", unit, " bytes"));
  });
}

TEST_CASE("reducescatter gives each member its part, also where some get nothing") {
  Cluster cluster(GENERATE(from_range(varied_layouts())));
  const size_t unit = GENERATE(2, 50'001);
  const Reduction reduction{DataType::kBfloat16, DataType::kBfloat16, Operator::kSum, 1, 2, 0.25};
  std::vector<size_t> offsets{0};
  for (size_t member = 0; member < static_cast<size_t>(cluster.size()); ++member)
    offsets.push_back(offsets.back() + (member + 2) % 3 * unit);
  std::vector<Bytes> inputs(cluster.size());
  for (size_t rank = 0; rank < inputs.size(); ++rank)
    inputs[rank] = sample_values(reduction.input, offsets.back(), rank);
  const Bytes all = reference_reduce(reduction, inputs);
  cluster.run_group([&](Group& group) {
    const int me = group.layout().me();
    const Bytes wanted(all.data() + 2 * offsets[me], all.data() + 2 * offsets[me + 1]);
    Bytes output(wanted.size());
    collectives::reducescatter(group, reduction, inputs[me].data(), output.data(), offsets);
    expect(output == wanted, concat("its part of about ", unit, " elements"));
  });
}

TEST_CASE("alltoall delivers uneven and empty blocks by each route") {
  struct Case {
    Hosts hosts;
    size_t unit;
    int hops;
  };
  const auto [hosts, unit, hops] = GENERATE(Case{{2, 1, 2}, 200'001, 0}, Case{{4, 5, 4, 4, 4, 4}, 3, 1},
                                            Case{Hosts(43, 1), 3, 2}, Case{{70, 1, 65}, 301, 1});
  Cluster cluster(hosts);
  const auto length = [&, unit = unit](size_t from, size_t to) { return (from + 2 * to) % 3 * unit; };
  const Bytes source = random_bytes(2 * unit + cluster.size() * (cluster.size() + 1), 5);
  const auto block = [&](size_t from, size_t to) {
    return std::span(source).subspan(from * cluster.size() + to, length(from, to));
  };
  cluster.run_group([&, unit = unit, hops = hops](Group& group) {
    expect(group.planner().plan_alltoall(2 * unit, collectives::kEveryMember).hops == hops, "another route");
    const int me = group.layout().me();
    for (const int root : {collectives::kEveryMember, cluster.size() - 2}) {
      const auto takes_part = [&](int other) {
        return root == collectives::kEveryMember || root == me || root == other;
      };
      Bytes wanted;
      Bytes output(2 * unit * cluster.size());
      std::vector<collectives::SendRecv> pairs(cluster.size());
      for (int other = 0; other < cluster.size(); ++other) {
        if (!takes_part(other)) continue;
        pairs[other] = {block(me, other), std::span(output).subspan(wanted.size(), length(other, me))};
        wanted.insert(wanted.end(), block(other, me).begin(), block(other, me).end());
      }
      wanted.resize(output.size());
      collectives::alltoall(group, pairs, 2 * unit, root);
      expect(output == wanted, concat("every block, with root ", root));
    }
  });
}

TEST_CASE("one long block in an alltoall of many ranks is not taken for the length of all") {
  Cluster cluster({66, 66});
  // With a slab for each 488 KiB of 66 x 66 such blocks, this would take minutes.
  const Bytes sent = random_bytes(30'000'001, 9);
  cluster.run_group([&](Group& group) {
    const int me = group.layout().me();
    Bytes output(me == 100 ? sent.size() : 0);
    std::vector<collectives::SendRecv> pairs(cluster.size());
    if (me == 3) pairs[100].out = sent;
    pairs[3].in = output;
    collectives::alltoall(group, pairs, sent.size());
    expect(me != 100 || output == sent, "the block");
  });
}

}  // namespace
}  // namespace roundel::tests
