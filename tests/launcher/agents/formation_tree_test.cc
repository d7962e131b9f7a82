#include "launcher/agents/formation_tree.h"

#include <catch2/catch.hpp>

#include "common/concat.h"
#include "control/secret.h"

namespace roundel::launcher {
namespace {

TEST_CASE("every host gets the ring, or two members that get it earlier") {
  const auto [members, others] =
      GENERATE(table<uint32_t, uint32_t>({{1, 0}, {32, 100}, {33, 0}, {40, 3'000}, {1'057, 0}, {10'000, 5}}));
  CAPTURE(members, others);
  std::vector<Host> listed;
  listed.reserve(members + others);
  for (uint32_t host = 0; host < members + others; ++host) listed.push_back({concat("host-", host), 2});
  const ConnectOptions options{.daemons = DaemonOptions{}};
  const HostTable hosts(listed, options);
  // The last hosts are the members, backwards, and one has two runs of ranks.
  action::Form form{{1, 7}};
  for (uint32_t host = members + others; host-- > others;) form.ring.push_back({host, {0}});
  form.ring.push_back({form.ring.front().host, {1}});
  const auto formation = std::make_shared<const std::string>(60 * members, 'x');
  const std::string digest = sha256(*formation);

  std::map<uint32_t, int> hops;
  std::map<uint32_t, size_t> clients;
  size_t bytes = 0;
  spread_formation(hosts, form, formation, [&, first_member = others](uint32_t host, const auto& command) {
    bytes += command->size();
    int hops_here = 1;
    if (command != formation) {
      wire::ToAgent message;
      REQUIRE(message.ParseFromString(*command));
      const auto& sources = message.formation_sources().sources();
      REQUIRE((Generation::of(message) == form.generation && message.formation_sources().sha256() == digest &&
               sources.size() == 2 && sources[0].host() != sources[1].host()));
      for (const wire::Contact& source : sources) {
        REQUIRE((source.host() >= first_member && hops.contains(source.host())));
        hops_here = std::max(hops_here, hops[source.host()] + 1);
        if (host >= first_member) ++clients[source.host()];
      }
    }
    REQUIRE(hops.emplace(host, hops_here).second);
  });

  CHECK(hops.size() == listed.size());
  CHECK(std::ranges::all_of(hops, [](const auto& each) { return each.second <= 3; }));
  CHECK(std::ranges::all_of(clients, [](const auto& each) { return each.second <= 2 * kFormationFanOut; }));
  CHECK(bytes <= 4'000 * listed.size());
}

}  // namespace
}  // namespace roundel::launcher
