#include "control/event_loop.h"

#include <optional>

#include <catch2/catch.hpp>

#include "control/descriptors.h"
#include "tests/control/run_until.h"

namespace roundel {
namespace {

TEST_CASE("a timer that has expired can still be cancelled or replaced") {
  EventLoop loop;
  std::string calls;
  Timer first(loop);
  Timer cancelled(loop);
  Timer replaced(loop);
  first.start(Duration(0), [&] {
    cancelled.cancel();
    replaced.start(Duration(0), [&] { calls += "new"; });
  });
  cancelled.start(Duration(0), [&] { calls += "cancelled"; });
  replaced.start(Duration(0), [&] { calls += "old"; });
  run_until(loop, [&] { return !replaced.pending(); });
  CHECK(calls == "new");
}

TEST_CASE("a watch calls while bytes are left, and its callback may destroy it") {
  EventLoop loop;
  const Pipe pipe = make_pipe();
  REQUIRE(write_all(pipe.write.get(), "abcd") == 0);
  std::string got;
  std::optional<Watch> watch(std::in_place, loop, pipe.read.get());
  watch->while_readable([&] {
    char byte = 0;
    if (::read(pipe.read.get(), &byte, 1) == 1) got += byte;
    if (byte == 'c') watch.reset();
  });
  run_until(loop, [&] { return !watch; });
  CHECK(got == "abc");
}

}  // namespace
}  // namespace roundel
