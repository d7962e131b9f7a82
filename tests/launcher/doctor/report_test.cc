#include "launcher/doctor/report.h"

#include <catch2/catch.hpp>

namespace roundel::launcher {
namespace {

TEST_CASE("the report has a column for each subject, and numbers the faults as they are read") {
  const Report report{
      .hosts = {{"a", {{"LOGIN", "", "no entry; knock", {"denied"}}}},
                {"b", {{"LOGIN", "ok"}, {"DIRECTORY", "", "no folder; make it"}, {"COMMAND", ""}}},
                {"c", {{"LOGIN", "local"}, {"DIRECTORY", "ok"}, {"COMMAND", "/bin/x"}}}},
      .links = {{1, 2, true, "10.0.0.3", 999.6e-6, 11.76e6},
                {2, 1, true, "10.0.0.2", 41.26e-6, 0, "stalls; mend it"},
                {1, 0, false, "10.0.0.1"},
                {2, 0, false, "", 0, 0, "no route; add one"}}};
  CHECK(report.describe() == R"(HOST  LOGIN    DIRECTORY  COMMAND
a     FAULT 1  -          -
b     ok       FAULT 2    -
c     local    ok         /bin/x

FROM  TO  ADDRESS   ROUND TRIP  BANDWIDTH
b     c   10.0.0.3  1.00 ms     94.1 Mbit/s
c     b   10.0.0.2  41.3 us     FAULT 3
c     a   FAULT 4   -           -

FAULT 1: no entry; knock
  | denied
FAULT 2: no folder; make it
FAULT 3: stalls; mend it
FAULT 4: no route; add one

Checked 3 hosts and 3 links: 4 faults.
)");
}

TEST_CASE("each host's links go to the next host and to the first") {
  const auto plan = [](const std::vector<uint32_t>& ring) {
    std::string text;
    for (const Report::Link& link : plan_links(ring))
      text += std::to_string(link.from) + (link.neighbours ? "=" : "-") + std::to_string(link.to) + ' ';
    return text;
  };
  CHECK(plan({}).empty());
  CHECK(plan({4}).empty());
  CHECK(plan({0, 2}) == "0=2 2=0 ");
  CHECK(plan({1, 2, 4, 5}) == "1=2 2=4 2-1 4=5 4-1 5=1 ");
}

}  // namespace
}  // namespace roundel::launcher
