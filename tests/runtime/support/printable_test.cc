#include "runtime/support/printable.h"

#include <catch2/catch.hpp>

namespace roundel::runtime {
namespace {

TEST_CASE("printable keeps text and escapes everything else") {
  CHECK(printable("layer.0/größe 重み 🙂", 100) == "layer.0/größe 重み 🙂");
  CHECK(printable("a\nb\x1b[31m", 100) == "a\\x0ab\\x1b[31m");
  CHECK(printable("\xff\xc3", 100) == "\\xff\\xc3");
  CHECK(printable("\xc0\xaf", 100) == "\\xc0\\xaf");           // Overlong.
  CHECK(printable("\xed\xa0\x80", 100) == "\\xed\\xa0\\x80");  // A surrogate.
}

TEST_CASE("printable cuts between characters") {
  CHECK(printable("abcdef", 6) == "abcdef");
  CHECK(printable("abcdefg", 6) == "abc...");
  CHECK(printable("ab重み重み", 7) == "ab...");
}

}  // namespace
}  // namespace roundel::runtime
