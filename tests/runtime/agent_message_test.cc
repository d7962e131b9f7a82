#include <catch2/catch.hpp>

#include "common/failure.h"
#include "runtime/agent/connection.h"

namespace roundel::runtime {
namespace {

using namespace std::string_literals;

// ring { hosts { name: "a" workers: 2 } hosts { name: "b" workers: 1 } rank: R }
Frame ring_with_rank(char rank) {
  return {"\x12\x10\x0a\x05\x0a\x01\x61\x18\x02\x0a\x05\x0a\x01\x62\x18\x01\x10"s + rank, Fd()};
}

TEST_CASE("a ring is decoded with its hosts") {
  const Incoming incoming = decode_incoming(ring_with_rank(2));
  REQUIRE(incoming.hosts.size() == 2);
  CHECK(incoming.hosts[1].name == "b");
  CHECK(incoming.hosts[0].workers == 2);
  CHECK(incoming.message->ring->rank == 2);
}

TEST_CASE("a ring without this rank, and a cut message, are refused") {
  CHECK_THROWS_AS(decode_incoming(ring_with_rank(3)), Failure);
  CHECK_THROWS_AS(decode_incoming({ring_with_rank(2).body.substr(0, 9), Fd()}), Failure);
}

}  // namespace
}  // namespace roundel::runtime
