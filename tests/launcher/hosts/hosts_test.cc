#include <catch2/catch.hpp>

#include "launcher/hosts/address_book.h"
#include "launcher/hosts/host_list.h"
#include "launcher/hosts/placement.h"

namespace roundel::launcher {
namespace {

TEST_CASE("cross ranks count only the hosts that have the local rank") {
  const auto places = place_workers({{"a", 2}, {"b", 1}, {"c", 2}});
  // Host, rank, size, local rank, local size, cross rank, cross size.
  CHECK(places[0][1] == RankInfo{0, 1, 5, 1, 2, 0, 2});
  CHECK(places[1][0] == RankInfo{1, 2, 5, 0, 1, 1, 3});
  CHECK(places[2][1] == RankInfo{2, 4, 5, 1, 2, 1, 2});
}

TEST_CASE("hosts that get no worker are left out") {
  CHECK(fill_slots({{"a", 2}, {"b", 4}, {"c", 1}}, 3) == std::vector<Host>{{"a", 2}, {"b", 1}});
}

TEST_CASE("the hosts of a rack gather behind its first, and unlabelled ones keep their order") {
  const auto host = [](const char* name, const char* rack) {
    return Host{.name = name, .slots = 1, .rack = rack};
  };
  CHECK(group_by_rack({host("a", "z"), host("b", ""), host("c", "y"), host("d", "z"), host("e", ""),
                       host("f", "y")}) == std::vector{host("a", "z"), host("d", "z"), host("b", ""),
                                                       host("c", "y"), host("f", "y"), host("e", "")});
}

TEST_CASE("loopback names are local, and names that resemble them are not") {
  for (const char* name : {"localhost", "127.0.0.1", "127.0.3.200", "::1", "LocalHost"})
    CHECK(is_local(name));
  for (const char* name : {"localhost2", "127.0.0.1.example", "128.0.0.1"}) CHECK(!is_local(name));
}

TEST_CASE("the address that most peers reached comes first") {
  AddressBook book(3);
  book.enter(0, {.addresses = {"docker", "vpn", "lan"}});
  book.confirm(0, {"vpn", "lan"});
  book.confirm(0, {"lan"});
  CHECK(book[0].addresses == std::vector<std::string>{"lan", "vpn", "docker"});
  CHECK(book.probe_targets(0) == std::vector<uint32_t>{1});
  CHECK(book.probe_targets(1) == std::vector<uint32_t>{2, 0});
  CHECK(book.probe_targets(2) == std::vector<uint32_t>{0});
}

}  // namespace
}  // namespace roundel::launcher
