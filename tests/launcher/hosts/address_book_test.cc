#include "launcher/hosts/address_book.h"

#include <catch2/catch.hpp>

namespace roundel::launcher {
namespace {

TEST_CASE("hosts that share a network stack are each probed from outside it") {
  AddressBook book(4);
  for (const uint32_t host : {0, 1}) book.enter(host, {.machine = "a", .interfaces = {{"10.0.0.1", "eth0"}}});
  for (const uint32_t host : {2, 3}) book.enter(host, {.machine = "b", .interfaces = {{"10.0.0.2", "eth0"}}});
  CHECK(book.probe_targets(0) == std::vector<uint32_t>{1});
  CHECK(book.probe_targets(1) == std::vector<uint32_t>{2, 3, 0});
  CHECK(book.probe_targets(2) == std::vector<uint32_t>{3, 0});
  CHECK(book.probe_targets(3) == std::vector<uint32_t>{1, 0});
}

}  // namespace
}  // namespace roundel::launcher
