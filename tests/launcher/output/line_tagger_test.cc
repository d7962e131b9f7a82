#include "launcher/output/line_tagger.h"

#include <catch2/catch.hpp>

namespace roundel::launcher {
namespace {

TEST_CASE("tagged lines do not depend on where the bytes were cut") {
  const std::string_view bytes = "one\n\n10%\r20%\r\rdos\r\ncaf\xc3\xa9 \xff\nlast";
  for (size_t step = 1; step <= bytes.size(); ++step) {
    LineTagger tagger(">");
    std::string lines;
    for (size_t at = 0; at < bytes.size(); at += step) lines += tagger.feed(bytes.substr(at, step));
    CHECK(lines == ">one\n>\n>10%\r>20%\r>\r>dos\r\n>caf\xc3\xa9 \xff\n");
    CHECK(tagger.flush() == ">last\n");
    CHECK(tagger.flush().empty());
  }
}

TEST_CASE("an endless line is broken at the limit") {
  LineTagger tagger(">");
  CHECK(tagger.feed(std::string(LineTagger::kMaxLineBytes - 1, 'x')).empty());
  CHECK(tagger.feed("x").size() == LineTagger::kMaxLineBytes + 2);
  CHECK(tagger.feed("y\n") == ">y\n");
}

}  // namespace
}  // namespace roundel::launcher
