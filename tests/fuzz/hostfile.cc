// Any bytes, as a hostfile and as the value of -H.

#include "launcher/hosts/hostfile.h"

#include <set>

#include "launcher/hosts/placement.h"
#include "target.h"

namespace roundel::launcher {
namespace {

/// Names and users become arguments of ssh.
bool is_harmless(const std::string& word) {
  return !word.starts_with('-') && word.size() <= kMaxNameBytes &&
         word.find_first_of(" \t\n'\"`$;|&<>()") == std::string::npos && word.find('\0') == std::string::npos;
}

void check(const std::vector<Host>& hosts) {
  require(!hosts.empty() && hosts.size() <= kMaxHosts, "the number of hosts is within the limits");
  require(count_slots(hosts) <= kMaxWorkers, "the number of slots is within the limit");
  std::set<std::string> names;
  std::string clean;
  for (const Host& host : hosts) {
    require(!host.name.empty() && names.insert(host.name).second, "each host has a name of its own");
    require(is_harmless(host.name) && is_harmless(host.user),
            "no name can be taken for an option or a command");
    require(host.slots >= 1 && host.slots <= kMaxSlots, "a host's slots are within the limits");
    clean += concat(host.name, host.gpu_slots != 0 ? "" : concat(" slots=", host.slots),
                    host.user.empty() ? "" : " user=", host.user,
                    host.port == 0 ? "" : concat(" port=", host.port),
                    host.rack.empty() ? "" : " rack=", host.rack, '\n');
  }
  if (clean.size() > kMaxHostfileBytes) return;
  Notes notes;
  require(parse_hostfile("clean", clean, notes) == hosts, "the clean form means the same");
}

template <class Parse>
void read_with(std::string_view place, Parse parse) {
  std::vector<Host> hosts;
  try {
    hosts = parse();
  } catch (const Failure& failure) {
    const std::string_view message = failure.what();
    require(message.starts_with(place), "a refusal begins with its place");
    require(message.size() < 2000 && message.find_first_of("\n\r\x1b") == std::string_view::npos,
            "a refusal is one short, plain line");
    return;
  }
  check(hosts);
}

}  // namespace
}  // namespace roundel::launcher

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace roundel::launcher;
  const std::string_view bytes(reinterpret_cast<const char*>(data), size);
  Notes notes;
  read_with("hosts:", [&] { return parse_hostfile("hosts", bytes, notes); });
  read_with("-H:", [&] { return parse_host_list(bytes, notes); });
  return 0;
}
