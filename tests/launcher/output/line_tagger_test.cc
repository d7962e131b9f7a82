#include "launcher/output/line_tagger.h"

#include <catch2/catch.hpp>

#include "launcher/output/line_buffer.h"
#include "launcher/text/plain_lines.h"

namespace roundel::launcher {
namespace {

std::string tagged(std::string_view text, bool continues, size_t size) {
  LineTagger tagger(">", text, continues);
  std::string all;
  for (std::string portion; tagger.next(portion, size);) all += portion;
  return all;
}

TEST_CASE("every line gets one tag, whatever the size of the portions") {
  for (const size_t size : {1, 7, 1000}) {
    CHECK(tagged("one\n\n10%\r20%\r\rdos\r\n\xff\nlast", false, size) ==
          ">one\n>\n>10%\r>20%\r>\r>dos\r\n>\xff\n>last");
    CHECK(tagged("rest\nnext\n", true, size) == "rest\n>next\n");
    CHECK(tagged("", false, size).empty());
  }
}

TEST_CASE("lines come out whole wherever the bytes were cut") {
  const std::string bytes = "one\n\n10%\r20%\rcaf\xc3\xa9\nlast";
  for (size_t step = 1; step <= bytes.size(); ++step) {
    LineBuffer buffer;
    std::string all;
    for (size_t at = 0; at < bytes.size(); at += step) {
      const std::string lines = buffer.feed(bytes.substr(at, step));
      CHECK((lines.empty() || lines.ends_with('\n') || lines.ends_with('\r')));
      all += lines;
    }
    CHECK(all + "last" == bytes);
    CHECK(buffer.flush() == "last\n");
    CHECK(buffer.flush().empty());
  }
}

TEST_CASE("an endless line is broken at the limit") {
  LineBuffer buffer;
  CHECK(buffer.feed(std::string(LineBuffer::kMaxLineBytes - 1, 'x')).empty());
  CHECK(buffer.feed("x").size() == LineBuffer::kMaxLineBytes + 1);
  CHECK(buffer.feed("y\n") == "y\n");
}

TEST_CASE("quoted lines are plain and short") {
  using Lines = std::vector<std::string>;
  CHECK(last_plain_lines("old\n\033[1;31mred\033[0m\a\r\n \n10%\r20%\r  \r\nend\033[", 3) ==
        Lines{"red", "20%", "end"});
  CHECK(last_plain_lines(std::string(499, 'x') + "\xc3\xa9", 1) == Lines{std::string(499, 'x') + "..."});
}

}  // namespace
}  // namespace roundel::launcher
