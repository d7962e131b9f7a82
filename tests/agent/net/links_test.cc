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

}  // namespace
}  // namespace roundel::agent
