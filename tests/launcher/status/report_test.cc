#include "launcher/status/report.h"

#include <catch2/catch.hpp>

namespace roundel::launcher {
namespace {

int slowest_of(const std::vector<double>& waiting_shares) {
  JobReport report;
  for (const double share : waiting_shares)
    report.workers.push_back({.rank = report.workers.size(), .waiting_share = share});
  const JobReport::Worker* slowest = report.slowest();
  return slowest == nullptr ? -1 : static_cast<int>(slowest->rank.value_or(99));
}

TEST_CASE("a rank is the slowest only if it stands out from the noise") {
  CHECK(slowest_of({0.71, 0.04, 0.69}) == 1);
  CHECK(slowest_of({0.3, 0.05}) == 1);
  CHECK(slowest_of({0.02, 0.09, 0.05}) == -1);
  CHECK(slowest_of({0.95, 0.75, 0.93}) == -1);
  CHECK(slowest_of({0.9, 0.1, 0.12, 0.11}) == -1);
}

}  // namespace
}  // namespace roundel::launcher
