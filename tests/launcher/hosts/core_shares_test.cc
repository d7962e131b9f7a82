#include "launcher/hosts/core_shares.h"

#include <catch2/catch.hpp>

namespace roundel::launcher {
namespace {

TEST_CASE("a worker's share of cores is that of its tightest pool") {
  CoreShares shares;
  shares.enter(0, 2, "a", 64);
  shares.enter(1, 4, "a", 64);
  shares.enter(1, 4, "a quota", 14.5);
  shares.enter(2, 8, "b", 2);
  CHECK(shares.share(0) == 10);
  CHECK(shares.share(1) == 3);
  CHECK(shares.share(2) == 1);
  CHECK(shares.share(3) == 1);
}

}  // namespace
}  // namespace roundel::launcher
