#include "agent/net/links.h"

#include <catch2/catch.hpp>

#include "tests/control/run_until.h"

namespace roundel::agent {
namespace {

struct Attempt {
  Links::OnLink catcher() {
    return [this](Fd granted, const std::string& why) {
      socket = std::move(granted);
      error = why;
    };
  }
  [[nodiscard]] bool known() const { return socket || !error.empty(); }

  Fd socket;
  std::string error;
};

/// Rank 0 on host a dials rank 1 on host b.
struct TwoHosts {
  void dial(const Contact& contact) {
    a.begin({1, 1});
    a.request(0, 1, contact, "data", dialled.catcher());
    run_until(loop, [&] { return dialled.known(); });
  }

  EventLoop loop;
  Links a{loop, {"a", "token"}, Network::kLoopback};
  Links b{loop, {"b", "token"}, Network::kLoopback};
  Attempt dialled;
  Attempt accepted;
};

TEST_CASE_METHOD(TwoHosts, "a link may be dialled before the other host has heard of the generation") {
  // The listener is bound to 127.0.0.1 alone, so the first address refuses.
  dial({1, "b", {"127.0.0.2", "127.0.0.1"}, b.port()});
  REQUIRE(::write(dialled.socket.get(), "!", 1) == 1);

  b.begin({1, 1});
  b.request(1, 0, {}, "data", accepted.catcher());
  char first = 0;
  run_until(loop, [&] { return accepted.socket && ::read(accepted.socket.get(), &first, 1) == 1; });
  CHECK(first == '!');
}

TEST_CASE_METHOD(TwoHosts, "a link of an old generation is closed") {
  b.begin({1, 2});
  b.request(1, 0, {}, "data", accepted.catcher());
  dial({1, "b", {"127.0.0.1"}, b.port()});
  char byte = 0;
  run_until(loop, [&] { return ::read(dialled.socket.get(), &byte, 1) == 0; });
  CHECK(!accepted.known());
}

TEST_CASE_METHOD(TwoHosts,
                 "an address at which another job's agent answers is an error that names both hosts") {
  const Links stranger(loop, {"b", "another token"}, Network::kLoopback);
  dial({1, "b", {"127.0.0.1"}, stranger.port()});
  CHECK_THAT(dialled.error,
             Catch::StartsWith("a cannot reach b") && Catch::Contains("something else answered"));
}

TEST_CASE("links beyond a host's room wait for its late worker, and hold up no others") {
  EventLoop loop;
  constexpr uint32_t kLinks = 20;
  // Room for one dial, and for four links that nobody has asked for.
  Links a(loop, {"a", "token"}, Network::kLoopback, {}, 8);
  Links b(loop, {"b", "token"}, Network::kLoopback, {}, 8);
  a.begin({1, 1});
  b.begin({1, 1});
  std::vector<Attempt> dialled(kLinks);
  std::vector<Attempt> accepted(kLinks);
  for (uint32_t rank = 0; rank < kLinks; ++rank)
    a.request(rank, kLinks, {1, "b", {"127.0.0.1"}, b.port()}, "data", dialled[rank].catcher());
  b.request(kLinks, kLinks - 1, {}, "data", accepted.back().catcher());
  run_until(loop, [&] { return dialled.back().known(); });
  CHECK(std::ranges::count_if(dialled, &Attempt::known) == 5);

  for (uint32_t rank = 0; rank + 1 < kLinks; ++rank)
    b.request(kLinks, rank, {}, "data", accepted[rank].catcher());
  run_until(loop, [&] { return std::ranges::all_of(dialled, &Attempt::known); });
  for (uint32_t rank = 0; rank < kLinks; ++rank) {
    REQUIRE(::write(dialled[rank].socket.get(), &rank, sizeof rank) == sizeof rank);
    uint32_t sender = 0;
    run_until(loop, [&] { return ::read(accepted[rank].socket.get(), &sender, sizeof sender) > 0; });
    CHECK(sender == rank);
  }
}

TEST_CASE("a dial that is cut off is repeated, until the link's time is over") {
  EventLoop loop;
  int calls = 0;
  const Acceptor full(
      loop, bind_free_port(Network::kLoopback), [] { return true; }, [&](Fd /*closed*/) { ++calls; });
  Links a(loop, {"a", "token", Duration(500)}, Network::kLoopback);
  Attempt dialled;
  a.request(0, 1, {1, "b", {"127.0.0.1"}, port_of(full.socket())}, "data", dialled.catcher());
  run_until(loop, [&] { return dialled.known(); });
  CHECK(calls > 1);
  CHECK_THAT(dialled.error, Catch::StartsWith("a cannot reach b"));
}

}  // namespace
}  // namespace roundel::agent
