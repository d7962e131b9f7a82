#include <atomic>
#include <complex>
#include <cstring>
#include <numeric>

#include "tests/conformance/worker.h"

namespace roundel::tests {
namespace {

using Catch::Contains;

/// Neither sorted nor reversed, where there are ranks enough for that.
std::vector<int> shuffled_ranks(int size) {
  std::vector<int> ranks = first_ranks(size);
  std::rotate(ranks.begin(), ranks.begin() + 1, ranks.end());
  if (size > 3) std::swap(ranks[0], ranks[1]);
  return ranks;
}

/// A group of all ranks, sorted or not, and tensors that tell their ranks apart.
struct Grouped {
  Context job;
  std::vector<int> ranks = GENERATE(true, false) ? first_ranks(job.size()) : shuffled_ranks(job.size());
  int id = job.create_group("all", ranks, {.ordered = true});
  int position = job.process_set_rank(id);
  Options options{.process_set = id};

  [[nodiscard]] Values joined(DataType type, int64_t count) const {
    Values all{type, {count * job.size()}, {}};
    for (const int rank : ranks) append(all.bytes, Values::sample(type, {count}, rank).bytes);
    return all;
  }
};

Tensor nothing() { return {nullptr, ROUNDEL_UINT8, {0}}; }

TEST_CASE("only its members make a group, and several may have the same ranks") {
  const Context job;
  std::vector<int> ranks = first_ranks(job.size());
  std::erase_if(ranks, [&](int rank) { return rank % 2 != job.rank() % 2; });
  const int size = static_cast<int>(ranks.size());
  for (int turn = 0; turn < 2; ++turn) {
    const int first = job.create_group("half", ranks);
    const int second = job.create_group("half", ranks);
    REQUIRE(job.process_set_size(second) == size);
    std::vector<int> low{job.rank()};
    std::vector<int> high = low;
    // Each rank begins with another group, and neither waits for the other.
    std::vector<Request> requests;
    for (const bool is_low : {job.rank() < 2, job.rank() >= 2}) {
      requests.push_back(is_low
                             ? job.allreduce_async(low, low, {.op = ROUNDEL_MIN, .process_set = first})
                             : job.allreduce_async(high, high, {.op = ROUNDEL_MAX, .process_set = second}));
    }
    for (Request& request : requests) request.wait();
    CHECK(low[0] == ranks.front());
    CHECK(high[0] == ranks.back());
    job.destroy_group(first);
    job.destroy_group_async(second).wait();
    CHECK(job.process_set_size(first) == -1);
    CHECK_THAT(error_of(ROUNDEL_INVALID_ARGUMENT, [&] { job.barrier({.process_set = first}); }),
               Contains("destroyed"));
  }
  require_usable(job);
}

TEST_CASE("a bad group is refused") {
  const Context job;
  const auto refusal = [&](const std::string& name, const std::vector<int>& ranks) {
    return error_of(ROUNDEL_INVALID_ARGUMENT, [&] { (void)job.create_group(name, ranks); });
  };
  CHECK_THAT(refusal("", {job.rank()}), Contains("name must have"));
  CHECK_THAT(refusal("g", {}), Contains("at least one rank"));
  CHECK_THAT(refusal("g", {job.rank(), job.rank()}), Contains("twice"));
  CHECK_THAT(refusal("g", {job.rank(), job.size()}), Contains("but the job has"));
  CHECK_THAT(error_of(ROUNDEL_INVALID_ARGUMENT, [&] { job.destroy_group(0); }), Contains("no group's id"));
  const int own = job.create_group("own", {job.rank()});
  CHECK_THAT(error_of(ROUNDEL_INVALID_ARGUMENT, [&] { job.join({.process_set = own}); }),
             Contains("no join"));
  if (job.size() > 1) {
    CHECK_THAT(refusal("g", {(job.rank() + 1) % job.size()}), Contains("only its members"));
    const std::vector<int> ranks = job.rank() == 0 ? first_ranks(job.size()) : shuffled_ranks(job.size());
    CHECK_THAT(error_of(ROUNDEL_MISMATCH, [&] { (void)job.create_group("g", ranks); }),
               Contains("rank 0: create the unordered group 'g' of ranks 0 1"));
  }
  require_usable(job);
}

TEST_CASE("a reproducible group sums in rank order: alone, fused and in shared buffers", "[cpu]") {
  const Context job;
  const int group = job.create_group("sums", shuffled_ranks(job.size()), {.reproducible = true});
  const ReduceOptions options{.op = ROUNDEL_AVERAGE, .process_set = group};
  const DataType type = DataType::kFloat32;
  std::vector<Values> inputs;
  std::vector<Values> outputs;
  std::vector<Bytes> wanted;
  for (const int64_t rows :
       std::vector<int64_t>{50, 3, affordable(job, 700, 3), affordable(job, 20'001, 3)}) {
    const int64_t count = rows * job.size();
    std::vector<Bytes> all(job.size());
    for (int rank = 0; rank < job.size(); ++rank) all[rank] = inexact_values(type, count, rank);
    const auto members = static_cast<uint32_t>(job.size());
    wanted.push_back(reference_reduce({type, type, collectives::Operator::kSum, members}, all));
    const Values& input = inputs.emplace_back(Values{type, {count}, all[job.rank()]});
    outputs.push_back(input.zeroed());

    Values result = input.zeroed();
    job.allreduce(input.view(), result.view(), options);
    CHECK((result.bytes == wanted.back()));
    const Values block = block_of(input, 0, job.size()).zeroed();
    job.reducescatter(input.view(), block.view(), options);
    CHECK((block.bytes == block_of(result, job.process_set_rank(group), job.size()).bytes));
    result = input.zeroed();
    job.reduce(input.view(), result.view(), 0, options);
    CHECK((job.rank() != 0 || result.bytes == wanted.back()));

    SharedBuffer<float> shared = job.allocate<float>(count);
    std::memcpy(shared.data(), input.bytes.data(), input.bytes.size());
    job.allreduce(shared, shared, options);
    CHECK(std::memcmp(shared.data(), wanted.back().data(), input.bytes.size()) == 0);
  }
  job.grouped_allreduce(views_of(inputs), views_of(outputs), options);
  for (size_t i = 0; i < wanted.size(); ++i) CHECK((outputs[i].bytes == wanted[i]));
}

TEST_CASE("members must agree that a group is reproducible, which older options never ask for", "[cpu]") {
  const Context job;
  const std::vector<int> ranks = first_ranks(job.size());
  roundel_group_options options = ROUNDEL_GROUP_OPTIONS_INIT;
  options.reproducible = job.rank() == 0 ? 1 : 0;
  int32_t group = 0;
  const auto create = [&] {
    check(roundel_group_create(job.get(), "g", ranks.data(), ranks.size(), &options, &group));
  };
  if (job.size() > 1)
    CHECK_THAT(error_of(ROUNDEL_MISMATCH, create), Contains("rank 0: create the unordered, reproducible"));
  options.struct_size = 24;
  CHECK_NOTHROW(create());
  require_usable(job);
}

TEST_CASE("a group of an earlier context is refused") {
  int old = 0;
  {
    const Context job;
    old = job.create_group("g", {job.rank()});
    job.barrier();
  }
  const Context job;
  REQUIRE(job.create_group("g", {job.rank()}) != old);
  CHECK_THAT(error_of(ROUNDEL_INVALID_ARGUMENT, [&] { job.barrier({.process_set = old}); }),
             Contains("create it anew"));
  job.barrier();
}

TEST_CASE("an ordered group runs its operations in order, and finishes them so") {
  const Context job;
  const int group = job.create_group("line", first_ranks(job.size()), {.ordered = true});
  std::vector<std::vector<int>> values;
  std::vector<size_t> finished;
  std::vector<std::function<void(roundel_status, const char*)>> callbacks(20);
  std::vector<Request> requests;
  // Nothing finishes before the last rank has begun.
  const bool is_late = job.rank() == job.size() - 1;
  if (is_late) job.barrier();
  for (size_t i = 0; i < callbacks.size(); ++i) {
    std::vector<int>& each = values.emplace_back(i % 3 == 0 ? 100'000 : 1, i);
    requests.push_back(job.allreduce_async(each, each, {"same name", ROUNDEL_SUM, 1, 1, group}));
    callbacks[i] = [&finished, i](roundel_status /*status*/, const char* /*error*/) {
      finished.push_back(i);
    };
    if (!is_late) requests.back().on_completion(callbacks[i]);
  }
  if (!is_late) job.barrier();
  for (Request& request : requests) request.wait();
  CHECK(finished.size() == (is_late ? 0 : callbacks.size()));
  CHECK(std::is_sorted(finished.begin(), finished.end()));
  for (size_t i = 0; i < values.size(); ++i) CHECK(values[i].back() == static_cast<int>(i) * job.size());
  job.destroy_group(group);
}

TEST_CASE("a wrong order in an ordered group is an error that shows both sides") {
  const Context job;
  if (job.size() == 1) return;
  const int group = job.create_group("line", first_ranks(job.size()), {.ordered = true});
  std::vector<float> values(3);
  const auto sum = [&](const char* name) { job.allreduce(values, values, {name, ROUNDEL_SUM, 1, 1, group}); };
  CHECK_THAT(error_of(ROUNDEL_MISMATCH, [&] { sum(job.rank() == 0 ? "loss" : "accuracy"); }),
             Contains("the name of operation #1 of group 'line'") &&
                 Contains("rank 0: allreduce 'loss' (sum)") && Contains("allreduce 'accuracy'"));
  const auto either = [&] { job.rank() == 0 ? sum("") : job.broadcast(values, 1, {.process_set = group}); };
  CHECK_THAT(error_of(ROUNDEL_MISMATCH, either),
             Contains("the kind of operation #2") && Contains("broadcast of float32 [3] from rank 1"));
  sum("");
  const auto leave_early = [&] { job.rank() == 0 ? job.destroy_group(group) : sum(""); };
  CHECK_THAT(error_of(ROUNDEL_MISMATCH, leave_early), Contains("rank 0: has destroyed the group"));
  require_usable(job);
}

TEST_CASE("a callback gets the outcome once, and may not call the library") {
  const Context job;
  std::vector<float> values(job.rank() == 0 ? 1 : 2);
  int calls = 0;
  std::string error;
  roundel_status outcome = -1;
  roundel_status inner = -1;
  auto callback = [&](roundel_status status, const char* text) {
    ++calls;
    outcome = status;
    error = text;
    inner = roundel_barrier(job.get(), nullptr);
  };
  Request request = job.allreduce_async(values, values);
  const bool comes_late = GENERATE(false, true);
  if (comes_late) (void)roundel_wait(request.get(), -1);
  request.on_completion(callback);
  CHECK(roundel_wait(request.get(), -1) == outcome);
  CHECK(calls == 1);
  CHECK(outcome == (job.size() == 1 ? ROUNDEL_OK : ROUNDEL_MISMATCH));
  CHECK(error.empty() == (job.size() == 1));
  CHECK(inner == ROUNDEL_INVALID_ARGUMENT);
  require_usable(job);
}

TEST_CASE("gathers and scatters follow the group's order") {
  const Grouped group;
  const Context& job = group.job;
  for (const auto& [type, count] : {std::pair<DataType, int64_t>{DataType::kInt16, 0},
                                    {DataType::kBool, 3},
                                    {DataType::kFloat32, affordable(job, 150'001)}}) {
    const Values own = Values::sample(type, {count}, job.rank());
    const Values all = group.joined(type, count);
    Values got = all.zeroed();
    job.allgather_into(own.view(), got.view(), group.options);
    REQUIRE(got.bytes == all.bytes);
    Bytes allocated;
    job.allgather(own.view(), allocated, group.options);
    REQUIRE(allocated == all.bytes);

    for (const int root : {0, job.size() - 1}) {
      const bool is_root = job.rank() == root;
      got = all.zeroed();
      job.gather_async(own.view(), is_root ? got.view() : nothing(), root, group.options).wait();
      REQUIRE(got.bytes == (is_root ? all : all.zeroed()).bytes);
      const Values block = own.zeroed();
      job.scatter(is_root ? all.view() : nothing(), block.view(), root, group.options);
      REQUIRE(block.bytes == own.bytes);
    }
  }
  job.destroy_group(group.id);
}

TEST_CASE("a block may lie in its own place in the whole", "[cpu]") {
  const Grouped group;
  const Context& job = group.job;
  for (const size_t count : std::vector<int64_t>{2, affordable(job, 100'000) * 2}) {
    std::vector<int> whole(count * job.size());
    const std::span own(whole.data() + count * group.position, count);
    std::ranges::fill(own, job.rank() + 1);
    job.allgather_into(own, whole, group.options);
    for (size_t i = 0; i < whole.size(); i += count / 2) REQUIRE(whole[i] == group.ranks[i / count] + 1);
    job.reducescatter(whole, own, {.op = ROUNDEL_SUM, .process_set = group.id});
    REQUIRE(std::ranges::count(own, (job.rank() + 1) * job.size()) == std::ssize(own));
    CHECK_THAT(
        error_of(ROUNDEL_INVALID_ARGUMENT, [&] { job.allgather_into(own.first(1), whole, group.options); }),
        Contains("must have"));
    if (job.size() == 1) continue;
    const std::span others(whole.data() + count * ((group.position + 1) % job.size()), count);
    CHECK_THAT(error_of(ROUNDEL_INVALID_ARGUMENT, [&] { job.allgather_into(others, whole, group.options); }),
               Contains("overlap"));
  }
  job.destroy_group(group.id);
}

TEST_CASE("reduce and reducescatter give each member its part, with every kind of operator") {
  const Grouped group;
  const Context& job = group.job;
  using Case = std::tuple<DataType, roundel_reduce_op, int64_t>;
  for (const auto& [type, op, count] : {Case{DataType::kFloat32, ROUNDEL_SUM, affordable(job, 300'001)},
                                        {DataType::kBfloat16, ROUNDEL_AVERAGE, 1001},
                                        {DataType::kInt64, ROUNDEL_MAX, 1},
                                        {DataType::kInt16, ROUNDEL_BITWISE_XOR, affordable(job, 70'001)},
                                        {DataType::kUint8, ROUNDEL_BITWISE_OR, 33},
                                        {DataType::kBool, ROUNDEL_BITWISE_AND, 7}}) {
    const ReduceOptions options{.op = op, .process_set = group.id};
    const Values own = Values::sample(type, {count}, job.rank());
    const Values wanted{type, {count}, expected_reduction(own, 0, job.size(), options)};
    const Values everywhere = own.zeroed();
    job.allreduce(own.view(), everywhere.view(), options);
    REQUIRE(matches(everywhere, wanted.bytes, job.size(), options));
    for (const int root : {0, job.size() - 1}) {
      const Values in_place = Values::sample(type, {count}, job.rank());
      job.reduce(in_place.view(), in_place.view(), root, options);
      REQUIRE(matches(in_place, job.rank() == root ? wanted.bytes : own.bytes, job.size(), options));
    }
    const Values block = block_of(wanted, group.position, job.size());
    const Values got = block.zeroed();
    job.reducescatter(own.view(), got.view(), options);
    REQUIRE(matches(got, block.bytes, job.size(), options));
  }
  job.destroy_group(group.id);
}

TEST_CASE("a rank that has joined leaves a bitwise reduction as it is") {
  const Context job;
  if (job.rank() == 1) return (void)job.join();
  for (const roundel_reduce_op op : {ROUNDEL_BITWISE_AND, ROUNDEL_BITWISE_OR}) {
    std::vector<int> bits{0x5a5a};
    job.allreduce(bits, bits, {.op = op});
    CHECK(bits[0] == 0x5a5a);
  }
  job.join();
}

TEST_CASE("an alltoall into a given output follows the group's order, and checks the splits") {
  const Grouped group;
  const Context& job = group.job;
  const auto rows = [unit = affordable(job, 30'000)](int from, int to) { return (from + 2 * to) % 3 * unit; };
  std::vector<int64_t> sent;
  std::vector<int64_t> received;
  std::vector<int> input;
  std::vector<int> wanted;
  for (const int rank : group.ranks) {
    input.insert(input.end(), sent.emplace_back(rows(job.rank(), rank)), job.rank() * 100 + rank);
    wanted.insert(wanted.end(), received.emplace_back(rows(rank, job.rank())), rank * 100 + job.rank());
  }
  std::vector<int> output(wanted.size());
  job.alltoall_into(input, sent, output, received, group.options);
  REQUIRE(output == wanted);
  std::vector<int64_t> counted(job.size());
  output.clear();
  job.alltoall(input, output, {sent, counted}, group.options);
  REQUIRE(output == wanted);
  REQUIRE(counted == received);

  if (job.rank() == 0) {
    output.push_back(0);
    ++received[group.position];
  }
  CHECK_THAT(
      error_of(ROUNDEL_MISMATCH, [&] { job.alltoall_into(input, sent, output, received, group.options); }),
      Contains("rank 0: sends 0 elements to rank 0") && Contains("rank 0: expects 1 elements from rank 0"));
  job.destroy_group(group.id);
}

TEST_CASE("complex numbers are summed, and float8 is moved") {
  const Context job;
  const double size = job.size();
  for (const size_t count : {1, 20'000}) {
    std::vector narrow(count, std::complex<float>(1, static_cast<float>(job.rank())));
    std::vector wide(count, std::complex<double>(job.rank(), -2));
    job.allreduce(narrow, narrow, {.op = ROUNDEL_SUM});
    job.allreduce(wide, wide);
    CHECK(std::complex<double>(narrow.back()) == std::complex(size, size * (size - 1) / 2));
    CHECK(std::abs(wide.back() - std::complex((size - 1) / 2, -2.0)) < 1e-12);
    CHECK_THAT(error_of(ROUNDEL_INVALID_ARGUMENT, [&] { job.allreduce(wide, wide, {.op = ROUNDEL_MAX}); }),
               Contains("no max"));
  }
  std::vector<uint8_t> bytes{static_cast<uint8_t>(job.rank() + 7)};
  const Tensor tensor(bytes.data(), ROUNDEL_FLOAT8_E5M2, {1});
  job.broadcast(tensor, 0);
  CHECK(bytes[0] == 7);
  CHECK_THAT(error_of(ROUNDEL_INVALID_ARGUMENT, [&] { job.allreduce(tensor, tensor); }),
             Contains("too narrow"));
  std::vector<float> real(1);
  CHECK_THAT(
      error_of(ROUNDEL_INVALID_ARGUMENT, [&] { job.allreduce(real, real, {.op = ROUNDEL_BITWISE_OR}); }),
      Contains("needs integers"));
  require_usable(job);
}

}  // namespace
}  // namespace roundel::tests
