#include "agent/net/interface_choice.h"

#include <catch2/catch.hpp>

namespace roundel::agent {
namespace {

std::string choose(const std::vector<std::string>& wanted) {
  const std::vector<InterfaceAddress> all{{"lo", "127.0.0.1"},
                                          {"eth1", "10.1.127.5"},
                                          {"eth10", "10.1.128.5"},
                                          {"lo", "::1"},
                                          {"eth1", "fd00::5"}};
  std::string text;
  for (const InterfaceAddress& entry : choose_addresses(all, wanted, "gpu1")) text += entry.address + ' ';
  return text;
}

TEST_CASE("interfaces are chosen by whole name or by network, in the user's order") {
  CHECK(choose({}) == "10.1.127.5 10.1.128.5 fd00::5 ");
  CHECK(choose({"eth1", "bond0"}) == "10.1.127.5 fd00::5 ");
  CHECK(choose({"10.1.128.0/17"}) == "10.1.128.5 ");
  CHECK(choose({"fd00::/8", "10.0.0.0/8", "eth1"}) == "fd00::5 10.1.127.5 10.1.128.5 ");
  CHECK(choose({"lo"}) == "127.0.0.1 ::1 ");
}

TEST_CASE("a choice that matches nothing lists what the host has") {
  CHECK_THROWS_WITH(choose({"eth"}), Catch::Contains("on gpu1, which has lo 127.0.0.1, eth1 10.1.127.5"));
  CHECK_THROWS_WITH(choose({"10.0.0.0/33"}), Catch::Contains("is not a network"));
}

}  // namespace
}  // namespace roundel::agent
