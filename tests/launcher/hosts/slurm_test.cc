#include "launcher/hosts/slurm.h"

#include <catch2/catch.hpp>

namespace roundel::launcher {
namespace {

using Catch::Contains;

std::string show_hosts(const std::vector<Host>& hosts) {
  std::string text;
  for (const Host& host : hosts)
    text += concat(host.name, ':', host.slots, host.gpu_slots != 0 ? "+gpus " : " ");
  return text;
}

TEST_CASE("Slurm's lists give hosts and slots") {
  CHECK(show_hosts(parse_allocation("a,n[08-10,12]", "2(x3),3,1")) == "a:2 n08:2 n09:2 n10:3 n12:1 ");
  CHECK(show_hosts(parse_allocation("r[1-2]n[1-2]", "")) == "r1n1:1 r1n2:1 r2n1:1 r2n2:1 ");
  CHECK_THROWS_WITH(parse_allocation("n[1-3]", "2(x2)"), Contains("does not fit the 3 nodes"));
  CHECK_THROWS_WITH(parse_allocation("n[1-3", "1(x3)"), Contains("SLURM_JOB_NODELIST"));
  CHECK_THROWS_WITH(parse_allocation("n1", "2(x"), Contains("SLURM_TASKS_PER_NODE"));
}

TEST_CASE("one task a node means whole nodes, and more workers than tasks are spread") {
  const std::vector<Host> whole = parse_allocation("a,b", "1(x2)");
  const std::vector<Host> uneven = parse_allocation("a,b", "3,1");
  CHECK(show_hosts(staff_allocation(whole, std::nullopt, false)) == "a:1+gpus b:1+gpus ");
  CHECK(show_hosts(staff_allocation(whole, 2, false)) == "a:1 b:1 ");
  CHECK(show_hosts(staff_allocation(whole, 5, false)) == "a:3 b:2 ");
  CHECK(show_hosts(staff_allocation(uneven, std::nullopt, false)) == "a:3 b:1 ");
  CHECK(show_hosts(staff_allocation(uneven, std::nullopt, true)) == "a:3+gpus b:1+gpus ");
}

}  // namespace
}  // namespace roundel::launcher
