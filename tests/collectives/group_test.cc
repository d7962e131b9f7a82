#include <latch>

#include "collectives/algorithms/algorithms.h"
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
      inlined.count = 3;
      expect(group.exchange(3, inlined), "agreement");
      expect(values[2] == cluster.size(), "the sum");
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

TEST_CASE("recursive doubling counts every host exactly once") {
  using collectives::tcp::DoublingStep;
  const int hosts = GENERATE(range(2, 20));
  // Plays all hosts' steps, each as soon as its partner is at the matching one.
  std::vector<std::vector<DoublingStep>> steps(hosts);
  std::vector<std::vector<int>> heard(hosts, std::vector<int>(hosts));
  for (int host = 0; host < hosts; ++host) {
    steps[host] = collectives::tcp::doubling_steps(host, hosts);
    heard[host][host] = 1;
  }
  for (int pass = 0; pass < hosts * 8; ++pass) {
    const int host = pass % hosts;
    if (steps[host].empty() || steps[host][0].kind == DoublingStep::Kind::kTakeResult) continue;
    const auto [kind, partner] = steps[host][0];
    if (steps[partner].empty() || steps[partner][0].host != host) continue;
    for (int from = 0; kind == DoublingStep::Kind::kSwap && from < hosts; ++from) {
      heard[host][from] += heard[partner][from];
    }
    heard[partner] = heard[host];
    for (const int done : {host, partner}) steps[done].erase(steps[done].begin());
  }
  CHECK(heard == std::vector(hosts, std::vector(hosts, 1)));
}

}  // namespace
}  // namespace roundel::tests
