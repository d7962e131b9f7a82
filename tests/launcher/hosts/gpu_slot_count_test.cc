#include "launcher/hosts/gpu_slot_count.h"

#include <catch2/catch.hpp>

#include "launcher/cli/command_line.h"

namespace roundel::launcher {
namespace {

using Words = std::vector<std::string>;
using Hosts = std::vector<Host>;

Options job_of(Words words) {
  words.insert(words.begin(), {"roundel", "run"});
  words.emplace_back("train");
  Notes notes;
  return std::get<Options>(parse_command_line(words, notes));
}

GpuSlotCount count(const Words& words, const std::vector<uint32_t>& gpus) {
  GpuSlotCount slot_count = job_of(words).slot_count();
  for (uint32_t host = 0; host < gpus.size(); ++host) slot_count.enter(host, gpus[host]);
  REQUIRE(slot_count.is_complete());
  return slot_count;
}

TEST_CASE("a host with no slot count has a slot for each GPU, or else one") {
  const GpuSlotCount slot_count = count({"-H", "a,b,c:2,d,d"}, {8, 0, 8, 8});
  CHECK(slot_count.settle() == Hosts{{"a", 8}, {"b", 1}, {"c", 2}, {"d", 2}});
  CHECK(slot_count.warning().empty());
}

TEST_CASE("with -np auto each GPU gets a worker, within the slots that are listed") {
  const GpuSlotCount slot_count = count({"-np", "auto", "-H", "a,b:2,c:16,d:3,e"}, {4, 8, 8, 0, 0});
  CHECK(slot_count.settle() == Hosts{{"a", 4}, {"b", 2}, {"c", 8}, {"d", 3}, {"e", 1}});
  CHECK_THAT(slot_count.warning(), Catch::Contains("no GPU on d and 1 other host,"));
  CHECK(count({"-np", "AUTO"}, {3}).settle() == Hosts{{"localhost", 3}});
}

TEST_CASE("a number of workers fills the counted slots in order") {
  CHECK(count({"-np", "6", "-H", "a,b,c"}, {4, 4, 4}).settle() == Hosts{{"a", 4}, {"b", 2}});
  CHECK(count({"-np", "6", "-H", "a,b:8"}, {4}).settle() == Hosts{{"a", 4}, {"b", 2}});
  CHECK(count({"-np", "6", "-H", "a,b:8"}, {0}).settle() == Hosts{{"a", 1}, {"b", 5}});
}

TEST_CASE("GPUs are counted only where that can change the job") {
  CHECK(job_of({"-np", "4"}).slot_count().is_complete());
  CHECK(job_of({"-np", "1", "-H", "a,b"}).slot_count().is_complete());
  CHECK(job_of({"-np", "3", "-H", "a:2,b,c"}).slot_count().is_complete());
  CHECK(job_of({"-np", "2", "-H", "a,b,c"}).hosts.size() == 2);
}

TEST_CASE("options that ask for more than was counted are refused") {
  CHECK_THROWS_WITH(count({"-np", "6", "-H", "a,b"}, {4, 0}).settle(),
                    Catch::Contains("slots for 5") && Catch::Contains("none was found on b;"));
  CHECK_THROWS_WITH(count({"-np", "auto", "--stdin", "4"}, {4}).settle(), Catch::Contains("last rank is 3"));
  CHECK(count({"-np", "auto", "--stdin", "3"}, {4}).settle().size() == 1);
}

}  // namespace
}  // namespace roundel::launcher
