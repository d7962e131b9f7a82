#include "agent/daemon/daemon.h"

#include <catch2/catch.hpp>

#include "common/concat.h"
#include "common/failure.h"
#include "control/descriptors.h"
#include "control/protocol.h"
#include "tests/agent/files.h"
#include "tests/control/run_until.h"

namespace roundel::agent {
namespace {

using Catch::Contains;

TEST_CASE("a standing agent refuses another protocol, and names both") {
  const Files files;
  write_new_key(files.root + "/key");
  const Key key = Key::parse("key", read_file(files.root + "/key"));
  EventLoop loop;
  uint16_t port = 0;
  const Daemon daemon(loop, {{"127.0.0.1:0"}, key},
                      {.on_listening = [&](const Daemon::Listening& at) { port = at.port; }});
  run_until(loop, [&] { return port != 0; });

  RpcClient client(loop);
  const auto streams = client.dial(concat("127.0.0.1:", port), key, {kControlMethod, kOutputMethod});
  wire::ToAgent command;
  command.mutable_claim()->set_protocol(99);
  command.mutable_claim()->set_version("7.0.0");
  command.mutable_claim()->set_name("gpu1");
  streams[0]->send(command.SerializeAsString());
  wire::FromAgent answer;
  streams[0]->receive([&](const std::string& bytes) { answer.ParseFromString(bytes); }, [] {});
  run_until(loop, [&] { return answer.has_rejection(); });
  CHECK_THAT(answer.rejection().reason(), Contains("gpu1 has roundel " ROUNDEL_VERSION) &&
                                              Contains("this launcher's 7.0.0") && Contains("against 99"));
  CHECK(daemon.is_idle());
}

TEST_CASE("slots go to whoever comes first, with GPUs of their own") {
  Slots slots(4, false, {"a", "b", "c", "d"});
  CHECK(slots.take(1, {"one", "h", 1}) == "a");
  CHECK(slots.take(2, {"two", "h", 2}) == "b,c");
  slots.give_back(1);
  CHECK_THROWS_WITH(slots.take(3, {"three", "h", 3}), Contains("2 of its 4 are taken (2 by two)"));
  CHECK(slots.take(3, {"three", "h", 1, 8}) == "a,d");
  CHECK_THROWS_WITH(slots.take(4, {"four", "h", 1, 8}), Contains("4 of its 4 are taken"));
  CHECK_THROWS_WITH(slots.grow(2, 3), Contains("only 2 of the GPUs"));
}

TEST_CASE("a job that is alone may exceed slots that the user has not set") {
  Slots slots(2, false, {});
  CHECK(slots.take(1, {"one", "h", 5}).empty());
  CHECK_NOTHROW(slots.grow(1, 6));
  CHECK_THROWS_WITH(slots.take(2, {"two", "h", 1}), Contains("6 by one"));
}

struct Relayed {
  uint32_t released = 0;
  std::string sent;
  OutputRelay relay{[this](uint32_t chunks) { released += chunks; }};

  void connect() {
    relay.connect([this](const std::string& chunk) { sent += chunk.front(); });
  }
};

TEST_CASE_METHOD(Relayed, "a slow launcher or a slow log holds the workers' output back") {
  connect();
  relay.take("a", false);
  relay.take("b", true);
  CHECK((sent == "a" && released == 1));
  relay.acknowledged(1);
  CHECK((sent == "ab" && released == 1));
  relay.copied();
  CHECK(released == 2);
}

TEST_CASE_METHOD(Relayed, "a launcher that is away holds nothing back, and the next gets the newest output") {
  relay.set_window(8);
  for (const char letter : {'a', 'b', 'c'})
    relay.take(std::string(OutputRelay::kKeptBytes / 2, letter), false);
  CHECK(released == 3);
  connect();
  CHECK((sent == "bc" && released == 3));
  CHECK(relay.take_loss() == OutputRelay::kKeptBytes / 2);
}

TEST_CASE("the journal repeats what has happened since the latest generation began, and no more") {
  Journal journal;
  wire::ToAgent command;
  command.mutable_setup()->set_name("b");
  journal.note(command);
  for (const uint32_t slot : {0, 1}) command.mutable_start()->add_workers()->set_slot(slot);
  journal.note(command);
  const auto form = [&](uint64_t counter) {
    wire::ToAgent formation;
    Generation{1, counter}.stamp(formation);
    wire::Formation::Member& member = *formation.mutable_formation()->add_members();
    member.mutable_contact()->set_name("b");
    member.add_slots(0);
    journal.note(formation);
  };
  const auto say = [&](auto fill) {
    wire::FromAgent message;
    Generation{1, 1}.stamp(message);
    fill(message);
    journal.note(message);
  };
  const auto replayed = [&] {
    std::vector<int> kinds;
    for (const wire::FromAgent& message : journal.replay()) kinds.push_back(message.body_case());
    return kinds;
  };
  using News = wire::FromAgent;

  say([](News& message) { message.mutable_arrived(); });
  CHECK_FALSE(journal.has_members());
  form(1);
  CHECK((journal.has_members() && replayed().empty()));
  say([](News& message) { message.mutable_fetch_id()->set_key("nccl"); });
  say([](News& message) { message.mutable_left(); });
  say([](News& message) { message.mutable_arrived(); });
  say([](News& message) { message.mutable_ended()->set_slot(1); });
  form(1);
  CHECK(replayed() == std::vector<int>{News::kFetchId, News::kLeft, News::kArrived, News::kEnded});
  form(2);
  CHECK(replayed() == std::vector<int>{News::kEnded});
  CHECK(journal.describe().workers(1).has_ended());
  CHECK_FALSE(journal.has_succeeded());
  say([](News& message) { message.mutable_ended(); });
  CHECK(journal.has_succeeded());
}

}  // namespace
}  // namespace roundel::agent
