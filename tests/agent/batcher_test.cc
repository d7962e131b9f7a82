#include "agent/batcher.h"

#include <catch2/catch.hpp>

#include "tests/control/run_until.h"

namespace roundel::agent {
namespace {

struct Batching {
  void arrive(uint32_t slot) {
    wire::FromAgent message;
    message.mutable_arrived()->set_slot(slot);
    batcher.send(message);
  }

  void leave(wire::Leave::Cause cause) {
    wire::FromAgent message;
    message.mutable_left()->set_cause(cause);
    batcher.send(message);
  }

  EventLoop loop;
  std::vector<wire::FromAgent> sent;
  Batcher batcher{loop, [this](const std::string& bytes) { sent.emplace_back().ParseFromString(bytes); }};
};

TEST_CASE_METHOD(Batching, "in a small job no message waits") {
  arrive(0);
  REQUIRE(sent.size() == 1);
  CHECK(sent[0].has_arrived());
}

TEST_CASE_METHOD(Batching, "workers that leave and arrive together share one message") {
  batcher.set_delay(Duration(1));
  leave(wire::Leave::CONSEQUENCE);
  arrive(0);
  arrive(1);
  run_until(loop, [&] { return !sent.empty(); });
  REQUIRE(sent.size() == 1);
  REQUIRE(sent[0].batch().messages_size() == 3);
  CHECK(sent[0].batch().messages(2).arrived().slot() == 1);
}

TEST_CASE_METHOD(Batching, "a fault goes at once, behind what was waiting") {
  batcher.set_delay(std::chrono::hours(1));
  arrive(0);
  leave(wire::Leave::FAULT);
  REQUIRE(sent.size() == 2);
  CHECK(sent[0].batch().messages_size() == 1);
  CHECK(sent[1].left().cause() == wire::Leave::FAULT);
}

}  // namespace
}  // namespace roundel::agent
