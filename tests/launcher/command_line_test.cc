#include "launcher/command_line.h"

#include <catch2/catch.hpp>

namespace roundel::launcher {
namespace {

using Words = std::vector<std::string>;
using Hosts = std::vector<Host>;

Request run(Words words) {
  words.insert(words.begin(), "run");
  return parse_command_line(words);
}

TEST_CASE("everything from the first positional word is the command") {
  const auto options =
      std::get<Options>(run({"-np", "2", "--verbose", "python", "-np", "3", "--help", "--", ""}));
  CHECK(options.hosts == Hosts{{"localhost", 2}});
  CHECK(options.verbose);
  CHECK(options.command == Words{"python", "-np", "3", "--help", "--", ""});
  CHECK(std::get<Options>(run({"-np", "1", "--", "-x"})).command == Words{"-x"});
}

TEST_CASE("a value may be joined to its option") {
  Words words = GENERATE(Words{"-np", "3", "-H", "a:2,b:2", "-p", "22"}, Words{"-np3", "-Ha:2,b:2", "-p22"},
                         Words{"-np=3", "--hosts=a:2,b:2", "--ssh-port=22"},
                         Words{"--num-proc", "3", "--hosts", "a:2,b:2", "--ssh-port", "22"});
  words.emplace_back("train");
  const auto options = std::get<Options>(run(words));
  CHECK(options.hosts == Hosts{{"a", 2}, {"b", 1}});
  CHECK(options.ssh.port == 22);
  CHECK(options.command == Words{"train"});
}

TEST_CASE("without -np every slot gets a worker") {
  CHECK(std::get<Options>(run({"-H", " a : 2, b", "train"})).hosts == Hosts{{"a", 2}, {"b", 1}});
}

TEST_CASE("a usage error names its cause") {
  const std::vector<std::pair<Words, std::string>> cases{
      {{"train"}, "say how many workers"},
      {{"-np", "2"}, "there is no command"},
      {{"-np"}, "-np needs a value"},
      {{"-np", "0", "train"}, "-np must be a whole number from 1 to 4096, not '0'"},
      {{"-np", "-1", "train"}, "not '-1'"},
      {{"-np", "2x", "train"}, "not '2x'"},
      {{"-np", "99999999999", "train"}, "not '99999999999'"},
      {{"-np", "2", "--fast", "train"}, "unknown option '--fast'"},
      {{"-np", "5", "-H", "a:2,b:2", "train"}, "slots for 4"},
      {{"-H", "a:2,a:2", "train"}, "lists a twice"},
      {{"-H", "a:2,", "train"}, "no host name"},
      {{"-H", "a:", "train"}, "the slots of a must be"},
      {{"-H", "a b:2", "train"}, "'a b' is not a host name"},
      {{"-H", "a,-oProxyCommand:1", "train"}, "is not a host name"},
      {{"-H", std::string(256, 'a'), "train"}, "more than 255 bytes"},
      {{"-np", "1", "-p", "70000", "train"}, "--ssh-port must be"},
      {{"-np", "1", "-i", "/no/such/key", "train"}, "cannot read the SSH identity file '/no/such/key'"},
  };
  for (const auto& [words, cause] : cases) {
    const auto reply = std::get<Reply>(run(words));
    CHECK(reply.status == kUsageStatus);
    CHECK_THAT(reply.text, Catch::Contains(cause));
  }
}

TEST_CASE("help and the version need no job") {
  CHECK(std::get<Reply>(parse_command_line({"--version"})).text == "roundel " ROUNDEL_VERSION "\n");
  CHECK(std::get<Reply>(run({"-v"})).text == "roundel " ROUNDEL_VERSION "\n");
  const auto help = std::get<Reply>(run({"--help"}));
  CHECK(help.status == 0);
  CHECK_THAT(help.text, Catch::Contains("--ssh-port"));
  CHECK(std::get<Reply>(parse_command_line({"launch"})).status == kUsageStatus);
  CHECK(std::get<Reply>(parse_command_line({})).status == kUsageStatus);
}

}  // namespace
}  // namespace roundel::launcher
