#include "launcher/membership/id_board.h"

#include <catch2/catch.hpp>

namespace roundel::launcher {
namespace {

TEST_CASE("an ID reaches the hosts that wait for it, within its generation") {
  IdBoard board;
  board.begin({1, 1});
  CHECK(!board.fetch({1, 1}, "id", 4));
  CHECK(board.publish({1, 1}, "id", "first") == std::vector<uint32_t>{4});
  CHECK(board.publish({1, 1}, "id", "second").empty());
  CHECK(board.fetch({1, 1}, "id", 5).value_or("") == "first");

  board.begin({1, 2});
  CHECK(!board.fetch({1, 2}, "id", 6));
  CHECK(!board.fetch({1, 1}, "id", 7));
  CHECK(board.publish({1, 1}, "id", "stale").empty());
  CHECK(board.publish({1, 2}, "id", "fresh") == std::vector<uint32_t>{6});
}

}  // namespace
}  // namespace roundel::launcher
