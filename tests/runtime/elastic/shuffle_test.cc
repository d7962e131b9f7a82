#include "runtime/elastic/shuffle.h"

#include <catch2/catch.hpp>
#include <set>

namespace roundel::runtime {
namespace {

TEST_CASE("a shuffle has each number once") {
  const uint64_t count = GENERATE(1, 2, 3, 16, 17, 1003, 4096);
  std::set<uint64_t> seen;
  for (uint64_t position = 0; position < count; ++position) seen.insert(shuffled(position, count, 5, 2));
  REQUIRE(seen.size() == count);
  REQUIRE(*seen.rbegin() == count - 1);
}

TEST_CASE("over many epochs, each number comes first about equally often") {
  std::array<int, 10> firsts{};
  for (uint64_t epoch = 0; epoch < 10'000; ++epoch) ++firsts.at(shuffled(0, firsts.size(), 0, epoch));
  for (const int times : firsts) CHECK(std::abs(times - 1000) < 150);
}

}  // namespace
}  // namespace roundel::runtime
