#include "agent/workers/segments.h"

#include <catch2/catch.hpp>

namespace roundel::agent {
namespace {

char first_byte(const Fd& memory) {
  char byte = '?';
  REQUIRE(::pread(memory.get(), &byte, 1, 0) == 1);
  return byte;
}

TEST_CASE("the users of a label share one sealed segment, and then the label is free") {
  Segments segments;
  const Fd first = segments.take("staging", 4096, 2);
  REQUIRE(::pwrite(first.get(), "x", 1, 0) == 1);
  CHECK(::ftruncate(first.get(), 1) != 0);
  CHECK_THROWS_WITH(segments.take("staging", 8192, 2), Catch::Contains("as 4096 bytes for 2 workers"));
  CHECK(first_byte(segments.take("staging", 4096, 2)) == 'x');
  CHECK(first_byte(segments.take("staging", 4096, 2)) == '\0');
}

}  // namespace
}  // namespace roundel::agent
