#include "launcher/cli/command_line.h"

#include <catch2/catch.hpp>

namespace roundel::launcher {
namespace {

using Words = std::vector<std::string>;
using Hosts = std::vector<Host>;

Request parse(const Words& words) {
  Notes notes;
  return parse_command_line(words, notes);
}

Request run(Words words) {
  words.insert(words.begin(), {"roundel", "run"});
  return parse(words);
}

Options options_of(Words words) {
  words.insert(words.begin(), {"-np", "2"});
  words.emplace_back("train");
  return std::get<Options>(run(words));
}

TEST_CASE("everything from the first positional word is the command") {
  const auto options =
      std::get<Options>(run({"-np", "2", "--verbose", "python", "-np", "3", "--help", "--", ""}));
  CHECK(options.hosts == Hosts{{"localhost", 2}});
  CHECK(options.log.verbose);
  CHECK(options.program.command == Words{"python", "-np", "3", "--help", "--", ""});
  CHECK(std::get<Options>(run({"-np", "1", "--", "-x"})).program.command == Words{"-x"});
}

TEST_CASE("options may be joined to their values, shortened and repeated") {
  Words words = GENERATE(Words{"-np", "3", "-H", "a:2,b:2", "-p", "22"}, Words{"-np3", "-Ha:2,b:2", "-p22"},
                         Words{"-np=3", "--hosts=a:2,b:2", "--ssh-port=22"},
                         Words{"--num-proc", "3", "--hosts", "a:2,b:2", "--ssh-port", "22"},
                         Words{"-n", "3", "-H=a:2,b:2", "--ssh-p=22"},
                         Words{"-np", "1", "--num-p", "3", "-H", "c", "-H", "a:2,b:2", "-p=22"});
  words.emplace_back("train");
  const auto options = std::get<Options>(run(words));
  CHECK(options.hosts == Hosts{{"a", 2}, {"b", 1}});
  CHECK(options.connect.ssh.port == 22);
  CHECK(options.program.command == Words{"train"});
}

TEST_CASE("without -np every slot gets a worker, but horovodrun insists on it") {
  CHECK(std::get<Options>(run({"-H", "a:2,b", "train"})).hosts ==
        Hosts{{"a", 2}, {.name = "b", .slots = 1, .gpu_slots = kMaxSlots}});
  CHECK(std::get<Reply>(parse({"/bin/horovodrun", "-H", "a:2", "train"})).status == kUsageStatus);
  CHECK(std::get<Options>(parse({"horovodrun", "-np", "1", "run"})).program.command == Words{"run"});
}

TEST_CASE("each flag reaches its field") {
  const Options options = options_of({"--remote-path",
                                      "/opt/bin",
                                      "--port-range",
                                      "2000-2019",
                                      "--grace-period=0.25",
                                      "--stdin",
                                      "1",
                                      "--result-file",
                                      "r.json",
                                      "--output-filename",
                                      "logs",
                                      "-prefix-timestamp",
                                      "--start-timeout",
                                      "7",
                                      "--log-level",
                                      "debug",
                                      "--log-hide-timestamp",
                                      "-x",
                                      "A=-b =c",
                                      "-xPATH"});
  CHECK(options.connect.ssh.remote_path == "/opt/bin");
  CHECK(options.program.network.ports.first == 2000);
  CHECK(options.program.network.ports.last == 2019);
  CHECK(options.program.grace_period.count() == 250);
  CHECK(options.stdin_rank == 1U);
  CHECK(options.result_file == "r.json");
  CHECK(options.output.directory == "logs");
  CHECK(options.output.timestamps);
  CHECK(options.connect.start_timeout.count() == 7);
  CHECK(options.log.level == LogLevel::kDebug);
  CHECK(!options.log.timestamps);
  CHECK(options.program.exports.back() == "A=-b =c");
  CHECK(options.program.forwarded == Words{"PATH"});
  CHECK(!options_of({"--stdin", "none"}).stdin_rank);
}

TEST_CASE("a value that means something to the parser arrives as it was given") {
  const std::string value = GENERATE("[a,b]", "--", "++", "%%", "{}", "a,b", "--verbose", "'a b'", "-");
  const Options options = options_of({"--output-filename=" + value});
  CHECK(options.output.directory == value);
  CHECK(!options.log.verbose);
}

TEST_CASE("interfaces from both spellings are merged") {
  CHECK(options_of({"--network-interface", "eth0", "--network-interfaces", "ib0, eth0,10.1.0.0/16",
                    "--network=fd00::/64"})
            .program.network.interfaces == Words{"eth0", "ib0", "10.1.0.0/16", "fd00::/64"});
}

TEST_CASE("a usage error names its cause") {
  const std::vector<std::pair<Words, std::string>> cases{
      {{"train"}, "say how many workers"},
      {{"-np", "2"}, "there is no command"},
      {{"-np"}, "-np needs a value"},
      {{"-np", "0", "train"}, "-np, unless it is 'auto', must be a whole number from 1 to 4096, not '0'"},
      {{"-np", "-1", "train"}, "not '-1'"},
      {{"-np", "2x", "train"}, "not '2x'"},
      {{"-np", "99999999999", "train"}, "not '99999999999'"},
      {{"-np", "5", "-H", "a:2,b:2", "train"}, "slots for 4"},
      {{"-H", "a:2,", "b:2", "train"}, "put the list of -H in quotes"},
      {{"-H", "a:2", ",", "b:2", "train"}, "put the list of -H in quotes"},
  };
  for (const auto& [words, cause] : cases) {
    const auto reply = std::get<Reply>(run(words));
    CHECK(reply.status == kUsageStatus);
    CHECK_THAT(reply.text, Catch::Contains(cause));
  }
}

TEST_CASE("a bad flag is refused by name") {
  const std::vector<std::pair<Words, std::string>> cases{
      {{"--fast=secret"}, "unknown option '--fast';"},
      {{"--hostflie", "x"}, "did you mean --hostfile?"},
      {{"--ssh", "x"}, "--ssh is ambiguous; write --ssh-identity-file or --ssh-port"},
      {{"--verbose=1"}, "--verbose takes no value"},
      {{"--result-file", "--verbose"}, "write --result-file=FILE"},
      {{"--result-file="}, "--result-file is empty"},
      {{"-H", "a:2", "-hostfile", "x"}, "-H and -hostfile exclude each other"},
      {{"--gloo", "--mpi"}, "--gloo and --mpi exclude each other"},
      {{"--autotune", "--no-autotune"}, "--autotune and --no-autotune exclude each other"},
      {{"--log-with-timestamp", "--log-hide-timestamp"}, "exclude each other"},
      {{"-p", "70000"}, "-p must be a whole number from 1 to 65535"},
      {{"-i", "/no/such/key"}, "cannot read the SSH identity file '/no/such/key'"},
      {{"--fusion-threshold-mb", "-1"}, "--fusion-threshold-mb must be a whole number from 0"},
      {{"--cycle-time-ms", "-0.5"}, "--cycle-time-ms must be a number from 0"},
      {{"--cycle-time-ms", "nan"}, "not 'nan'"},
      {{"--autotune-gaussian-process-noise", "1.1"}, "from 0 to 1"},
      {{"--log-level", "LOUD"}, "TRACE, DEBUG, INFO, WARNING, ERROR or FATAL, not 'LOUD'"},
      {{"--min-np", "3"}, "--min-np 3 is above -np 2, which is the size to start with"},
      {{"--min-np", "1", "--blacklist-cooldown-range", "9", "1"}, "the second number"},
      {{"--min-np", "1", "--blacklist-cooldown-range", "9"}, "needs two numbers"},
      {{"--min-np", "1", "--on-failure", "retry"}, "must be replace or ban-host"},
      {{"--min-np", "1", "--on-failure", "ban-host"}, "would ban the only host"},
      {{"--max-restarts", "1", "--on-failure", "replace"}, "exclude each other"},
      {{"--checkpoint-interval", "5"}, "needs --checkpoint-dir"},
      {{"-H", "a:2", "--host-discovery-script", "true"}, "exclude each other"},
      {{"--bind-to", "socket"}, "--bind-to must be numa or none, not 'socket'"},
      {{"--stdin", "2"}, "from 0 to 1, not '2'"},
      {{"--grace-period", "5s"}, "--grace-period must be a number"},
      {{"--port-range", "2000"}, "a first and a last port"},
      {{"--port-range", "2000-1999"}, "the last port must be a whole number from 2000"},
      {{"--network-interfaces", "10.0.0.0/33"}, "from 0 to 32"},
      {{"--network-interfaces", "10.0.0.1"}, "like 10.0.0.1/24"},
      {{"--network-interfaces", "10.0.0/8"}, "neither an interface name nor a CIDR"},
      {{"-x", "=secret"}, "-x needs NAME or NAME=VALUE"},
  };
  for (auto [words, cause] : cases) {
    words.insert(words.end(), {"-np", "2", "train"});
    const auto reply = std::get<Reply>(run(words));
    CHECK(reply.status == kUsageStatus);
    CHECK_THAT(reply.text, Catch::Contains(cause) && !Catch::Contains("secret"));
  }
}

TEST_CASE("help and the version need no job") {
  CHECK(std::get<Reply>(parse({"roundel", "--version"})).text == "roundel " ROUNDEL_VERSION "\n");
  CHECK(std::get<Reply>(run({"-v"})).text == "roundel " ROUNDEL_VERSION "\n");
  CHECK(std::get<Reply>(run({"--help"})).status == 0);
  CHECK(std::get<Reply>(parse({"roundel", "launch"})).status == kUsageStatus);
  CHECK(std::get<Reply>(parse({"roundel"})).status == kUsageStatus);
  CHECK(std::holds_alternative<ServeAgent>(parse({"roundel", "agent"})));
}

}  // namespace
}  // namespace roundel::launcher
