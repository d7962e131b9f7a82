#include "common/frames.h"

#include <fcntl.h>
#include <sys/socket.h>

#include <array>
#include <vector>

#include <catch2/catch.hpp>

namespace roundel {
namespace {

using namespace std::string_view_literals;

struct SocketPair {
  SocketPair() {
    std::array<int, 2> ends{};
    REQUIRE(::socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) == 0);
    sending.reset(ends[0]);
    receiving.reset(ends[1]);
  }

  Fd sending;
  Fd receiving;
  FrameWriter writer;
  FrameReader reader;
};

TEST_CASE_METHOD(SocketPair,
                 "frames larger than the socket's buffer arrive whole, each with its own descriptor") {
  const std::string large(kMaxFrameBytes, 'x');
  writer.push({"plain", Fd()});
  writer.push({large, Fd(::open("/dev/null", O_RDONLY))});
  writer.push({"", Fd()});
  CHECK(writer.flush(sending.get()) == FrameWriter::Flush::kWouldBlock);

  std::vector<Frame> frames;
  for (int turn = 0; turn < 100'000 && frames.size() < 3; ++turn) {
    if (writer.flush(sending.get()) == FrameWriter::Flush::kClosed || !reader.fill(receiving.get())) break;
    while (auto frame = reader.next()) frames.push_back(std::move(*frame));
  }
  REQUIRE(frames.size() == 3);
  const bool intact = frames[0].body == "plain" && frames[1].body == large && frames[2].body.empty();
  CHECK(intact);
  CHECK(!frames[0].descriptor);
  CHECK(::fcntl(frames[1].descriptor.get(), F_GETFD) == FD_CLOEXEC);
  CHECK(!frames[2].descriptor);
}

TEST_CASE_METHOD(SocketPair, "both ends notice a closed socket") {
  SECTION("the reader") {
    sending.reset();
    CHECK(!reader.fill(receiving.get()));
  }
  SECTION("the writer") {
    receiving.reset();
    writer.push({"unheard", Fd()});
    CHECK(writer.flush(sending.get()) == FrameWriter::Flush::kClosed);
  }
}

TEST_CASE("a frame appears with its last byte") {
  FrameReader reader;
  for (const char byte : "\2\0\0\0hi"sv) {
    CHECK(!reader.next());
    reader.feed({&byte, 1});
  }
  CHECK(reader.next().value().body == "hi");
}

TEST_CASE("a frame that is too large, or lacks its descriptor, is refused") {
  FrameReader huge;
  huge.feed("\xff\xff\xff\x7f"sv);
  CHECK_THROWS_WITH(huge.next(), Catch::Contains("above the limit"));
  FrameReader bare;
  bare.feed("\0\0\0\x80"sv);
  CHECK_THROWS_WITH(bare.next(), Catch::Contains("cannot receive a descriptor"));
  CHECK_THROWS_WITH(FrameWriter().push({std::string(kMaxFrameBytes + 1, 'x'), Fd()}),
                    Catch::Contains("above the limit"));
}

}  // namespace
}  // namespace roundel
