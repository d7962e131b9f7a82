#include "agent/formation_fetcher.h"

#include <sys/socket.h>

#include <catch2/catch.hpp>

#include "agent/net/links.h"
#include "control/secret.h"
#include "tests/control/run_until.h"

namespace roundel::agent {
namespace {

using Kinds = std::vector<wire::ToAgent::BodyCase>;

/// Larger than a socket's buffer.
wire::ToAgent large_formation(uint64_t counter, char letter = 'x') {
  wire::ToAgent command;
  Generation{1, counter}.stamp(command);
  command.mutable_formation()->add_members()->set_rack(std::string(6'000'000, letter));
  return command;
}

/// Host c fetches from the hosts a and b.
struct ThreeHosts {
  ThreeHosts() { set_up(); }

  void set_up() {
    wire::ToAgent setup;
    setup.mutable_setup()->set_name("c");
    setup.mutable_setup()->set_token("token");
    take(setup);
    obeyed.clear();
  }

  void take(const wire::ToAgent& command) const { in_use->take(command, command.SerializeAsString()); }

  void announce(uint16_t port_of_a, uint16_t port_of_b) {
    wire::ToAgent command;
    Generation{1, 1}.stamp(command);
    wire::FormationSources& body = *command.mutable_formation_sources();
    body.set_size(ring.size());
    body.set_sha256(sha256(ring));
    for (const auto& [name, port] : {std::pair("a", port_of_a), {"b", port_of_b}}) {
      wire::Contact& source = *body.add_sources();
      source.set_name(name);
      source.add_addresses("127.0.0.1");
      source.set_port(port);
    }
    take(command);
  }

  void send_abort() {
    wire::ToAgent command;
    command.mutable_abort();
    take(command);
  }

  [[nodiscard]] static FormationFetcher::ToLauncher count_requests(int& count) {
    return [&count](const std::string& bytes) {
      wire::FromAgent message;
      REQUIRE(message.ParseFromString(bytes));
      CHECK((message.has_fetch_formation() && Generation::of(message) == Generation{1, 1}));
      ++count;
    };
  }

  EventLoop loop;
  Links a{loop, {"a", "token"}, Network::kLoopback};
  Links b{loop, {"b", "token"}, Network::kLoopback};
  std::string ring = large_formation(1).SerializeAsString();
  Kinds obeyed;
  std::string got;
  int requests = 0;
  FormationFetcher::Obey obey = [this](const wire::ToAgent& command, const std::string& bytes) {
    obeyed.push_back(command.body_case());
    if (command.has_formation()) got = bytes;
  };
  FormationFetcher fetcher{loop, obey, count_requests(requests), std::chrono::hours(1)};
  FormationFetcher* in_use = &fetcher;
};

TEST_CASE_METHOD(ThreeHosts, "a frozen, dead or late source delays no ring, and later commands wait for it") {
  const Fd frozen = bind_free_port(Network::kLoopback);
  const Fd dead = bind_free_port(Network::kLoopback);
  REQUIRE(::listen(frozen.get(), 1) == 0);
  const std::array ports{port_of(frozen.get()), port_of(dead.get()), a.port()};
  announce(ports[GENERATE(0, 1, 2)], b.port());
  send_abort();
  take({});
  CHECK(obeyed == Kinds{wire::ToAgent::BODY_NOT_SET});

  // By then the request is probably waiting there.
  Timer later(loop);
  later.start(Duration(GENERATE(0, 20)), [&] { b.formations().publish({1, 1}, ring); });
  run_until(loop, [&] { return obeyed.size() > 1; });
  CHECK(obeyed == Kinds{wire::ToAgent::BODY_NOT_SET, wire::ToAgent::kFormation, wire::ToAgent::kAbort});
  CHECK((got == ring));
  CHECK(requests == 0);
}

TEST_CASE_METHOD(ThreeHosts, "a wrong or newer ring is not taken, and the launcher is asked at once") {
  a.formations().publish({1, 1}, large_formation(1, 'y').SerializeAsString());
  b.formations().publish({1, 2}, large_formation(2).SerializeAsString());
  announce(a.port(), b.port());
  send_abort();
  run_until(loop, [&] { return requests == 1; });
  CHECK(obeyed.empty());
  take(large_formation(1));
  CHECK(obeyed == Kinds{wire::ToAgent::kFormation, wire::ToAgent::kAbort});
  CHECK((got == ring));
}

TEST_CASE_METHOD(ThreeHosts, "the next generation ends the wait for a ring, and loses no command") {
  announce(a.port(), b.port());
  send_abort();
  take(large_formation(2));
  CHECK(obeyed == Kinds{wire::ToAgent::kAbort, wire::ToAgent::kFormation});
}

TEST_CASE_METHOD(ThreeHosts, "the launcher is asked when both sources stay silent") {
  FormationFetcher impatient(loop, obey, count_requests(requests), Duration(10));
  in_use = &impatient;
  set_up();
  announce(a.port(), b.port());
  run_until(loop, [&] { return requests == 1; });
  a.formations().publish({1, 1}, ring);
  run_until(loop, [&] { return got == ring; });
}

TEST_CASE_METHOD(ThreeHosts, "sources that have failed are tried again while the launcher does not answer") {
  FormationFetcher impatient(loop, obey, count_requests(requests), Duration(10));
  in_use = &impatient;
  set_up();
  const Fd rude = bind_free_port(Network::kLoopback);
  REQUIRE(::listen(rude.get(), 4) == 0);
  int hang_ups = 0;
  Watch watch(loop, rude.get());
  watch.while_readable([&] { hang_ups += Fd(::accept(rude.get(), nullptr, nullptr)) ? 1 : 0; });
  announce(port_of(rude.get()), port_of(rude.get()));
  run_until(loop, [&] { return hang_ups >= 6; });
  CHECK(requests == 1);
}

}  // namespace
}  // namespace roundel::agent
