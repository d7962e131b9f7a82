#include "launcher/gpus/census.h"

#include <catch2/catch.hpp>

#include "launcher/command_line.h"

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

Census count(const Words& words, const std::vector<uint32_t>& gpus) {
  Census census(job_of(words));
  for (uint32_t host = 0; host < gpus.size(); ++host) census.enter(host, gpus[host]);
  REQUIRE(census.is_complete());
  return census;
}

TEST_CASE("a host with no slot count has a slot for each GPU, or else one") {
  const Census census = count({"-H", "a,b,c:2,d,d"}, {8, 0, 8, 8});
  CHECK(census.settle() == Hosts{{"a", 8}, {"b", 1}, {"c", 2}, {"d", 2}});
  CHECK(census.warning().empty());
}

TEST_CASE("with -np auto each GPU gets a worker, within the slots that are listed") {
  const Census census = count({"-np", "auto", "-H", "a,b:2,c:16,d:3,e"}, {4, 8, 8, 0, 0});
  CHECK(census.settle() == Hosts{{"a", 4}, {"b", 2}, {"c", 8}, {"d", 3}, {"e", 1}});
  CHECK_THAT(census.warning(), Catch::Contains("no GPU on d and 1 other host,"));
  CHECK(count({"-np", "AUTO"}, {3}).settle() == Hosts{{"localhost", 3}});
}

TEST_CASE("a number of workers fills the counted slots in order") {
  CHECK(count({"-np", "6", "-H", "a,b,c"}, {4, 4, 4}).settle() == Hosts{{"a", 4}, {"b", 2}});
  CHECK(count({"-np", "6", "-H", "a,b:8"}, {4}).settle() == Hosts{{"a", 4}, {"b", 2}});
  CHECK(count({"-np", "6", "-H", "a,b:8"}, {0}).settle() == Hosts{{"a", 1}, {"b", 5}});
}

TEST_CASE("GPUs are counted only where that can change the job") {
  CHECK(Census(job_of({"-np", "4"})).is_complete());
  CHECK(Census(job_of({"-np", "1", "-H", "a,b"})).is_complete());
  CHECK(Census(job_of({"-np", "3", "-H", "a:2,b,c"})).is_complete());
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
