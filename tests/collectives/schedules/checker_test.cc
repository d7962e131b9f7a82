// The checker finds the faults of schedules that are broken on purpose.
#include "bench/simulator/checker.h"

#include <catch2/catch.hpp>

#include "bench/simulator/call.h"

namespace roundel::simulator {
namespace {

constexpr Address kIn{Space::kInput, 0};
constexpr Address kOut{Space::kOutput, 0};
constexpr Address kOwn{Space::kPrivate, 0};
constexpr Address kCommon{Space::kShared, 0};
constexpr size_t kEight = 8;

/// An allreduce of two floats, or four halves, that a test writes by hand.
struct Script {
  std::vector<int> hosts{1, 1};
  Pipeline pipeline{1, 3, 1, 64, 64};
  Reduction whole{DataType::kFloat32, DataType::kFloat32};
  bool in_order = false;
  bool in_place = false;
  std::function<void(int member, int round, Steps& steps)> round{};
  std::function<std::vector<int>(int member)> peers = [](int member) { return std::vector{1 - member}; };

  void add(Steps& steps, const Reduction& step, const std::vector<Address>& terms, Address to = kOut) const {
    steps.reduce(step, terms, kEight / size_of(whole.input), to);
  }
};

class Scripted final : public Schedule {
 public:
  Scripted(const Script& script, int member) : script_(script), member_(member) {
    pipeline_ = script.pipeline;
  }

  void round(size_t /*slab*/, int round, Steps& steps) const override {
    script_.round(member_, round, steps);
  }
  [[nodiscard]] LinkSet link_set() const override { return {}; }
  [[nodiscard]] std::vector<int> peers() const override { return script_.peers(member_); }

 private:
  const Script& script_;
  int member_;
};

std::string verdict(const Script& script, Checker& checker) {
  try {
    checker.check([&](int member) { return std::make_unique<Scripted>(script, member); },
                  allreduce_contract(script.whole, kEight / size_of(script.whole.input), script.in_order,
                                     script.in_place));
    return "right";
  } catch (const Fault& fault) {
    return fault.what();
  }
}

void expect_verdict(const Script& script, const std::string& words) {
  const Layout layout = layout_of(script.hosts);
  Checker checker(layout);
  CHECK_THAT(verdict(script, checker), Catch::Contains(words));
}

void swap_inputs(int member, Steps& steps) {
  steps.send(1 - member, kIn, kEight);
  steps.receive(1 - member, kOwn, kEight);
}

/// The two members swap their inputs, and then each calls finish(steps, first's, second's).
void expect_after_swap(Script& script, const std::function<void(Steps&, Address, Address)>& finish,
                       const std::string& words) {
  script.round = [&](int member, int round, Steps& steps) {
    if (round == 0) swap_inputs(member, steps);
    if (round == 1) finish(steps, member == 0 ? kIn : kOwn, member == 0 ? kOwn : kIn);
  };
  expect_verdict(script, words);
}

TEST_CASE("the checker finds wrong results", "[schedules]") {
  Script script;
  const Reduction& whole = script.whole;
  const auto expect = [&](const std::string& words,
                          const std::function<void(Steps&, Address, Address)>& finish) {
    expect_after_swap(script, finish, words);
  };
  expect("right", [&](Steps& steps, Address a, Address b) { script.add(steps, whole, {a, b}); });
  expect("never written", [&](Steps&, Address, Address) {});
  expect("1 terms of 2", [&](Steps& steps, Address a, Address) { steps.copy(a, kOut, kEight); });
  expect("3 terms of 2", [&](Steps& steps, Address a, Address b) { script.add(steps, whole, {a, b, b}); });
  expect("in place of another", [&](Steps& steps, Address a, Address) { script.add(steps, whole, {a, a}); });
  expect("another order", [&](Steps& steps, Address, Address) { script.add(steps, whole, {kIn, kOwn}); });
  expect("different elements", [&](Steps& steps, Address a, Address b) {
    steps.reduce(whole, std::array{a, b + 4}, 1, kOut);
  });
  expect("wrong place", [&](Steps& steps, Address a, Address b) {
    script.add(steps, whole, {a, b}, kOwn + 16);
    steps.copy(kOwn + 20, kOut, 4);
    steps.copy(kOwn + 16, kOut + 4, 4);
  });
  script.in_order = true;
  expect("rank order", [&](Steps& steps, Address a, Address b) { script.add(steps, whole, {b, a}); });

  script.whole = {DataType::kFloat32, DataType::kFloat32, Operator::kSum, 2, 0.5};
  const auto twice = [&](const Reduction& first, const Reduction& second) {
    return [&, first, second](Steps& steps, Address a, Address b) {
      script.add(steps, first, {a, b}, kOwn + 16);
      script.add(steps, second, {kOwn + 16});
    };
  };
  expect("right", twice(whole.first(), whole.last()));
  expect("prescales twice", twice(whole.first(), whole));
  expect("not prescaled", twice(whole.middle(), whole.last()));
  expect("not postscaled", twice(whole.first(), whole.middle()));
  expect("has been postscaled", twice(whole, whole.last()));
  expect("another operator", twice({whole.input, whole.input, Operator::kMax}, whole.last()));

  script.whole = {DataType::kFloat16, DataType::kFloat16};
  expect("right", twice(whole.first(), whole.last()));
  expect("has been rounded", twice(whole, whole));
  expect("another type", twice(whole.first(), whole));
}

TEST_CASE("the checker finds wrong uses of memory", "[schedules]") {
  Script script;
  const auto expect = [&](const std::string& words, const std::function<void(Steps&)>& while_swapping) {
    script.round = [&](int member, int round, Steps& steps) {
      if (round != 0) return;
      swap_inputs(member, steps);
      while_swapping(steps);
    };
    expect_verdict(script, words);
  };
  expect("reads undefined", [](Steps& steps) { steps.copy(kOwn + 8, kOut, 8); });
  expect("reads undefined", [](Steps& steps) { steps.copy(kOut, kOwn + 8, 8); });
  expect("beyond a buffer of 64", [](Steps& steps) { steps.copy(kIn, kOwn + 60, 8); });
  expect("beyond a buffer of 64", [](Steps& steps) { steps.copy(kIn, kCommon + 60, 8); });
  expect("beyond a buffer of 8", [](Steps& steps) { steps.copy(kIn, kOut + 4, 8); });
  expect("writes the input", [](Steps& steps) { steps.copy(kOut, kIn, 8); });
  expect("unfinished receive", [](Steps& steps) { steps.copy(kOwn, kOut, 8); });
  expect("overlaps", [](Steps& steps) { steps.copy(kOwn + 8, kOwn + 12, 8); });
  script.in_place = true;
  expect("unfinished send", [&](Steps& steps) { script.add(steps, script.whole, {kIn}); });
  script.pipeline.shared_bytes = (size_t{32} << 20) + 1;
  expect("beyond the limit", [](Steps&) {});

  // The second slab begins while the first one's receive is under way.
  script.pipeline = {2, 1, 2};
  script.in_place = false;
  script.round = [](int member, int, Steps& steps) {
    member == 0 ? steps.send(1, kIn, 8) : steps.receive(0, kOut, 8);
  };
  expect_verdict(script, "slab 1, round 0: it uses memory that an unfinished receive writes");
}

TEST_CASE("the checker finds messages and links that do not match", "[schedules]") {
  Script script;
  const auto expect = [&](const std::string& words, int sending_round, int receiving_round, size_t bytes) {
    script.round = [=](int member, int round, Steps& steps) {
      if (member == 0 && round == sending_round) steps.send(1, kIn, kEight);
      if (member == 1 && round == receiving_round) steps.receive(0, kOwn, bytes);
    };
    expect_verdict(script, words);
  };
  expect("sends 8 bytes to a receive of 4", 0, 0, 4);
  expect("member 1 has no receive", 0, 1, 8);
  expect("deadlock: member 0 sends nothing", 1, 0, 8);
  script.peers = [](int) { return std::vector<int>{}; };
  expect("peers() lacks member 1", 0, 0, 8);
  script.peers = [](int member) { return std::vector<int>(member, 0); };
  expect("one-sidedly", 0, 0, 8);

  const Layout layout = layout_of(script.hosts);
  Checker checker(layout);
  script.peers = Script().peers;
  CHECK_THAT(verdict(script, checker), Catch::Contains("never written"));
  script.peers = [](int) { return std::vector<int>{}; };
  CHECK_THAT(verdict(script, checker), Catch::Contains("equal LinkSets"));
}

TEST_CASE("the checker finds races in shared memory", "[schedules]") {
  Script script{.hosts = {2, 1}};
  script.pipeline.rounds = 4;
  script.peers = [](int member) { return member == 1 ? std::vector<int>{} : std::vector{2 - member}; };
  // A word for each round of members 0 and 1: write, read, barrier, or get from member 2.
  using Words = std::array<std::string, 4>;
  const auto expect = [&](const std::string& words, const Words& first, const Words& second) {
    script.round = [&](int member, int round, Steps& steps) {
      for (const char letter : (member == 1 ? second : first)[round]) {
        if (letter == 'g') member == 2 ? steps.send(0, kIn, kEight) : steps.receive(2, kCommon, kEight);
        if (member == 2) continue;
        if (letter == 'w') steps.copy(kIn, kCommon, kEight);
        if (letter == 'r') steps.copy(kCommon, kOwn, kEight);
        if (letter == 'b') steps.barrier();
      }
    };
    expect_verdict(script, words);
  };
  const std::string no_race = "never written";
  expect(no_race, {"wb", "rb", "w"}, {"b", "rb"});
  expect(no_race, {"g", "b"}, {"", "b", "r"});
  expect("races with member 0", {"w"}, {"", "", "r"});
  expect("races with member 0", {"w"}, {"", "w"});
  expect("races with member 0", {"wb"}, {"br"});
  expect("races with member 0", {"bw"}, {"b", "r"});
  expect("races with member 0", {"gb"}, {"b", "r"});
  expect("races with member 1", {"wb", "r", "w"}, {"b", "r"});
  expect("deadlock", {"b"}, {});
  expect("barrier in the last round", {"", "", "", "b"}, {"", "", "", "b"});
  expect("transfer in the last round", {"", "", "", "g"}, {});
}

}  // namespace
}  // namespace roundel::simulator
