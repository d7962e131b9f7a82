#include "launcher/hosts/hostfile.h"

#include <catch2/catch.hpp>

namespace roundel::launcher {
namespace {

using namespace std::string_literals;
using Hosts = std::vector<Host>;
using Refusals = std::vector<std::pair<std::string, std::string>>;

/// As they are where no host has a GPU.
Hosts without_gpus(Hosts hosts) {
  for (Host& host : hosts) host.gpu_slots = 0;
  return hosts;
}

Hosts file(std::string_view text) {
  Notes notes;
  return without_gpus(parse_hostfile("hosts.txt", text, notes));
}

Hosts list(std::string_view text) {
  Notes notes;
  return without_gpus(parse_host_list(text, notes));
}

std::string utf16(std::string_view ascii, bool big_endian) {
  std::string bytes = big_endian ? "\xfe\xff" : "\xff\xfe";
  for (const char letter : ascii) bytes += big_endian ? std::string{'\0', letter} : std::string{letter, '\0'};
  return bytes;
}

TEST_CASE("a hostfile means the same however it was written") {
  const std::vector<std::string> texts{
      "n1 slots=4\nn2 slots=1\n",
      "n1:4\nn2:1",
      "n1 : 4\nn2",
      "# top shelf\n\n\t n1\tslots = 4 # new\n \nn2 slots= 1#old\n\n",
      "n1\nn1\nn2\nn1\nn1\n",
      "n1 Slots=4 max_slots=8\nn2 MAX-SLOTS=1\n",
      "n1 cpu=4\nn2 slots=\"1\"\n",
      "\ufeffn1 slots=4\r\n\ufeffn2 slots=1\r\n\x1a",
      "n1 slots=4\rn2 slots=1\r",
      "n1\u00a0slots=4 # caf\xe9\nn2\u200b slots=1\n",
      utf16("n1 slots=4\r\nn2 slots=1\r\n", false),
      utf16("n1 slots=4\r\nn2 slots=1\r\n", true),
  };
  for (const std::string& text : texts) {
    INFO(text);
    CHECK(file(text) == Hosts{{"n1", 4}, {"n2", 1}});
  }
}

TEST_CASE("UTF-16 is read by its byte-order mark, and never guessed") {
  const bool big_endian = GENERATE(false, true);
  const std::string smiley = big_endian ? "\xd8\x3d\xde\x00"s : "\x3d\xd8\x00\xde"s;
  CHECK_THROWS_WITH(file(utf16("n", big_endian) + smiley), Catch::Contains("'n\U0001f600'"));
  CHECK_THROWS_WITH(file(utf16("n1\n", big_endian).substr(2)), Catch::Contains("save the file as UTF-8"));
}

TEST_CASE("a list means the same however it was written") {
  for (const char* text :
       {"n1:2,n2:1", " n1 : 2 , n2 ", "n1:2 n2:1", "n1:2\nn2:1\n", "n1:2,n2,", "n1,n2,n1"}) {
    INFO(text);
    CHECK(list(text) == Hosts{{"n1", 2}, {"n2", 1}});
  }
}

TEST_CASE("hosts have users, ports and racks") {
  CHECK(file("ann@n1:2 port=2222 rack=row1/a\nn2 user=bo@corp\n") ==
        Hosts{{"n1", 2, "ann", 2222, "row1/a"}, {"n2", 1, "bo@corp"}});
  CHECK(list("ann@n[1-2]:2,bo@[fd00::2]") == Hosts{{"n1", 2, "ann"}, {"n2", 2, "ann"}, {"fd00::2", 1, "bo"}});
}

TEST_CASE("IPv6 addresses need brackets only where they would be ambiguous") {
  CHECK(list("[fd00::2]:2, fd00::3 ::1,[fe80::1%eth0]:3") ==
        Hosts{{"fd00::2", 2}, {"fd00::3", 1}, {"::1", 1}, {"fe80::1%eth0", 3}});
  CHECK(file("fd00::2:2 slots=4") == Hosts{{"fd00::2:2", 4}});
}

TEST_CASE("ranges keep their order and their zeros") {
  CHECK(list("gpu[08-10, 3]:8,x") == Hosts{{"gpu08", 8}, {"gpu09", 8}, {"gpu10", 8}, {"gpu3", 8}, {"x", 1}});
  CHECK(file("r[1-2]n[9-10].lan") ==
        Hosts{{"r1n9.lan", 1}, {"r1n10.lan", 1}, {"r2n9.lan", 1}, {"r2n10.lan", 1}});
}

TEST_CASE("a number that looks like a port is still slots, with one hint") {
  Notes notes;
  CHECK(parse_host_list("a:2222,b:2222", notes) == Hosts{{"a", 2222}, {"b", 2222}});
  REQUIRE(notes.size() == 1);
  CHECK_THAT(notes[0],
             Catch::Contains("'a:2222'") && Catch::Contains("-p 2222") && Catch::Contains("port=2222"));
  notes.clear();
  CHECK(parse_hostfile("f", "a:128\nb slots=2222\nc:22 port=23", notes).size() == 3);
  CHECK(notes.empty());
}

TEST_CASE("a bad line is refused with its place and a fix") {
  const Refusals cases{
      {"n2 slot=4", "unknown key 'slot' in \"n2 slot=4\"; did you mean slots=4?"},
      {"n2 colour=red", "the keys are slots, max_slots, user, port and rack"},
      {"n2 slots=four", "must be a whole number from 1 to 4096, not 'four'"},
      {"n2 slots=0", "not '0'"},
      {"n2 slots=1.000", "not '1.000'"},
      {"n2 slots=", "not ''"},
      {"n2 4", "did you mean slots=4?"},
      {"n2 slots:4", "did you mean slots=4?"},
      {"n2 n3", "one host a line"},
      {"n2,4", "one host a line"},
      {"slots=4", "does not begin with a host name"},
      {"n2:2222:4", "\"n2 port=2222 slots=4\""},
      {"n2:2222 slots=4", "port=2222"},
      {"n2:22022", "port=22022"},
      {"n2:2 slots=4", "both '4' and '2'"},
      {"n2 slots=4 max_slots=2", "more slots than max_slots"},
      {"n2 port=70000", "from 1 to 65535"},
      {"fd00::2:2", "write [fd00::2]:2 or [fd00::2:2]"},
      {"[fd00::zz]:2", "neither name:slots nor an IPv6 address"},
      {"n1", "n1 is listed twice"},
      {"ann@n1", "give each an alias"},
      {"-oProxyCommand", "is not a host name"},
      {"-l@n2", "cannot name a user"},
      {"@n2", "cannot name a user"},
      {"ann@", "there is no host name"},
      {"n\u20132", "outside ASCII"},
      {"n\x1b", "'n\\x1b'"},
      {"n\0x"s, "this is not text"},
      {"n[4-2]", "did you mean [2-4]?"},
      {"[2-4]", "'2' is a number, not a host name"},
      {"n[a-c]", "is not a range"},
      {"n[2-4", "lacks a ']'"},
  };
  for (const auto& [line, fix] : cases) {
    INFO(line);
    CHECK_THROWS_WITH(file("n1 slots=2\r\n" + line),
                      Catch::StartsWith("hosts.txt:2: ") && Catch::Contains(fix));
  }
  CHECK_THROWS_WITH(file("# nothing yet\n"), Catch::Contains("there is no host"));
}

TEST_CASE("a bad list is refused") {
  const Refusals cases{{"a:2,a:2", "a is listed twice"},         {"a:2,,b:2", "no host name"},
                       {"a:", "slots in \"a:\" must be"},        {"a 2", "'2' is a number"},
                       {"a slots=2", "belongs in a --hostfile"}, {"a:2;b:2", "write it like gpu1:2"}};
  for (const auto& [text, fix] : cases) {
    CHECK_THROWS_WITH(list(text), Catch::StartsWith("-H: ") && Catch::Contains(fix));
  }
}

TEST_CASE("each limit can be reached, and not passed") {
  CHECK(list("n[1-65536]:16").size() == kMaxHosts);
  CHECK(list(std::string(255, 'a') + ":4096").size() == 1);
  CHECK(file("a" + std::string(kMaxHostfileLineBytes - 1, ' ')).size() == 1);
  std::string line_per_slot;
  for (uint32_t slot = 0; slot <= kMaxSlots; ++slot) line_per_slot += "a\n";
  const Refusals cases{
      {"n[1-65537]", "limit of 65536 hosts"},
      {"n[1-999999999]", "limit of 65536 hosts"},
      {"n[1-99999999999999999999]", "up to 9 digits"},
      {"a[1-999]b[1-999]c[1-999]", "limit of 65536 hosts"},
      {"n[1-65536]\nm", ":2: there are more than the limit of 65536 hosts"},
      {"n[1-257]:4096", "limit of 1048576 slots"},
      {"a slots=4097", "from 1 to 4096"},
      {line_per_slot, ":4097: a has more than the limit of 4096 slots"},
      {std::string(256, 'a'), "limit of 255 bytes"},
      {"a" + std::string(kMaxHostfileLineBytes, ' '), "limit of 65536 bytes"},
  };
  for (const auto& [text, cause] : cases) CHECK_THROWS_WITH(file(text), Catch::Contains(cause));
}

}  // namespace
}  // namespace roundel::launcher
