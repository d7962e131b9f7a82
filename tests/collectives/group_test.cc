#include <latch>
#include <set>

#include "collectives/algorithms/algorithms.h"
#include "collectives/schedules/pattern.h"
#include "collectives/shm/local_group.h"
#include "tests/support/cluster.h"

namespace roundel::tests {
namespace {

using collectives::DataType;
using collectives::Group;
using collectives::InlinePayload;
using collectives::Interrupted;

template <class Body>
bool is_interrupted(Body body) {
  try {
    body();
    return false;
  } catch (const Interrupted&) {
    return true;
  }
}

std::vector<Hosts> layouts_with_peers() {
  std::vector<Hosts> layouts = varied_layouts();
  std::erase(layouts, Hosts{1});
  return layouts;
}

TEST_CASE("one differing digest fails an exchange on all, writes nothing, and leaves the group usable") {
  Cluster cluster(GENERATE(from_range(layouts_with_peers())));
  cluster.run_group([&](Group& group) {
    for (int odd = 0; odd < cluster.size(); ++odd) {
      std::vector<int32_t> values(group.layout().me() == odd ? 200 : 3, 1);
      auto* bytes = reinterpret_cast<std::byte*>(values.data());
      InlinePayload inlined{
          InlinePayload::Kind::kReduce, bytes, bytes, values.size(), {DataType::kInt32, DataType::kInt32}};
      expect(!group.exchange(values.size(), inlined), "disagreement");
      expect(values[0] == 1, "the output to be untouched");
      inlined.count = inlined.kept.count = 3;
      expect(group.exchange(3, inlined), "agreement");
      expect(values[2] == cluster.size(), "the sum");
    }
  });
}

TEST_CASE("an exchange gathers payloads of any length up to the limit") {
  Cluster cluster(GENERATE(Hosts{3}, Hosts{17}, Hosts{3, 1, 2}, Hosts(11, 1)));
  cluster.run_group([&](Group& group) {
    const auto payload_of = [&](int member) {
      return std::string(member % 3 == 0 ? group.gather_limit() : member - 1,
                         static_cast<char>('a' + member));
    };
    const std::string own = payload_of(group.layout().me());
    expect(group.exchange(
               1, {InlinePayload::Kind::kGather, std::as_bytes(std::span(own)).data(), nullptr, own.size()}),
           "agreement");
    for (int member = 0; member < cluster.size(); ++member) {
      const std::span<const std::byte> got = group.gathered()[member];
      expect(std::string(reinterpret_cast<const char*>(got.data()), got.size()) == payload_of(member),
             "each payload");
    }
  });
}

TEST_CASE("any member's exchange wakes those that await one") {
  Cluster cluster(GENERATE(from_range(varied_layouts())));
  cluster.run_group([&](Group& group) {
    const std::atomic<bool> no_news = false;
    for (int opener = 0; opener < cluster.size(); ++opener) {
      if (group.layout().me() != opener) group.await_exchange(no_news);
      expect(group.exchange(opener), "agreement");
    }
  });
}

TEST_CASE("a rank does not trust what it has read from a peer that has stopped waiting for it") {
  Cluster cluster({2});
  std::latch has_given_up(1);
  const auto body = [&](Cluster::Rank& rank) {
    collectives::Alarm alarm(2);
    collectives::shm::LocalGroup local(rank.layout(), 0, "heap", rank, alarm, false);
    rank.rank() == 0 ? alarm.mark_departed(1) : has_given_up.wait();
    const bool has_failed = is_interrupted([&] { local.release_heap_tensors(); });
    if (rank.rank() == 0) has_given_up.count_down();
    expect(has_failed, "an interruption");
  };
  cluster.run(body, [] {});
}

TEST_CASE("the alarm interrupts ranks that wait for a silent one") {
  Cluster cluster(GENERATE(from_range(layouts_with_peers())));
  std::latch entering(cluster.size());
  std::latch leaving(cluster.size());
  cluster.run_group([&](Group& group) {
    std::vector<std::byte> bytes(1 << 20);
    entering.arrive_and_wait();
    bool interrupted = true;
    if (group.layout().me() == 1) {
      cluster.alarm().raise();
    } else {
      interrupted = is_interrupted(
          [&] { collectives::allreduce(group, {}, bytes.data(), bytes.data(), bytes.size()); });
    }
    leaving.arrive_and_wait();
    expect(interrupted, "an interruption");
  });
}

TEST_CASE("a member that closes lets finished work stand and interrupts what follows") {
  Cluster cluster(GENERATE(from_range(layouts_with_peers())));
  const int leaver = GENERATE_REF(0, cluster.size() - 1);
  cluster.run_group([&](Group& group) {
    std::vector<uint8_t> ones(1 << 20, 1);
    auto* bytes = reinterpret_cast<std::byte*>(ones.data());
    collectives::allreduce(group, {}, bytes, bytes, ones.size());
    expect(ones.back() == cluster.size(), "the last operation to finish");
    if (group.layout().me() != leaver) expect(is_interrupted([&] { group.exchange(0); }), "an interruption");
    group.close();
  });
}

TEST_CASE("a member that has closed, and lives on, interrupts those that only send to it") {
  Cluster cluster(GENERATE(Hosts{1, 1}, Hosts{1, 1, 1}, Hosts{2, 2}));
  std::latch leaving(cluster.size());
  cluster.run_group([&](Group& group) {
    const int me = group.layout().me();
    std::vector<std::byte> more_than_sockets_hold(64 << 20);
    std::byte* bytes = more_than_sockets_hold.data();
    const bool interrupted = me == cluster.size() - 1 || is_interrupted([&] {
                               collectives::broadcast(group, bytes, bytes, more_than_sockets_hold.size(), 0);
                             });
    group.close();
    leaving.arrive_and_wait();
    expect(interrupted, "an interruption");
  });
}

TEST_CASE("an exchange's rounds count every host exactly once") {
  using collectives::schedules::exchange_rounds;
  const int hosts = GENERATE(range(2, 40), 127, 1000);
  const int rounds = GENERATE(1, 2, 3, 6);
  if (hosts > 40 && rounds == 1) return;
  std::vector<std::vector<collectives::schedules::ExchangeRound>> plans;
  std::vector<collectives::Slice> heard;
  for (int host = 0; host < hosts; ++host) {
    plans.push_back(exchange_rounds(hosts, host, rounds));
    heard.push_back({static_cast<size_t>(host), 1});
  }
  for (int round = 0; round < rounds; ++round) {
    const std::vector<collectives::Slice> before = heard;
    std::multiset<std::pair<int, int>> sent;
    std::multiset<std::pair<int, int>> received;
    bool is_in_order = true;
    for (int host = 0; host < hosts; ++host) {
      const auto& [sources, targets] = plans[host][round];
      for (const int target : targets) sent.emplace(host, target);
      heard[host] = {before[sources[0]].first, 0};
      for (const int source : sources) {
        if (source != host) received.emplace(source, host);
        is_in_order = is_in_order && before[source].first == heard[host].end();
        heard[host].count += before[source].count;
      }
    }
    CHECK(is_in_order);
    CHECK((sent == received));
  }
  CHECK(std::ranges::count(heard, hosts, &collectives::Slice::count) == hosts);
}

}  // namespace
}  // namespace roundel::tests
