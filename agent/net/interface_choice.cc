#include "agent/net/interface_choice.h"

#include <arpa/inet.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "common/failure.h"

namespace roundel::agent {
namespace {

using Bits = std::array<unsigned char, 16>;

bool is_in_network(const std::string& address, const std::string& cidr) {
  const size_t slash = cidr.find('/');
  const bool v6 = cidr.find(':') != std::string::npos;
  const int family = v6 ? AF_INET6 : AF_INET;
  Bits network{};
  unsigned length = 0;
  const char* end = cidr.data() + cidr.size();
  const auto parsed = std::from_chars(&cidr[slash + 1], end, length);
  if (::inet_pton(family, cidr.substr(0, slash).c_str(), network.data()) != 1 || parsed.ec != std::errc() ||
      parsed.ptr != end || length > (v6 ? 128U : 32U)) {
    refuse("--network-interfaces: '", cidr, "' is not a network; write it like 10.1.0.0/16");
  }
  Bits bits{};
  if (::inet_pton(family, address.c_str(), bits.data()) != 1) return false;
  for (unsigned bit = 0; bit < length; ++bit) {
    if (((bits[bit / 8] ^ network[bit / 8]) & (0x80U >> bit % 8)) != 0) return false;
  }
  return true;
}

bool matches(const InterfaceAddress& entry, const std::string& wanted) {
  return wanted.find('/') == std::string::npos ? entry.interface == wanted
                                               : is_in_network(entry.address, wanted);
}

}  // namespace

std::vector<InterfaceAddress> choose_addresses(const std::vector<InterfaceAddress>& all,
                                               const std::vector<std::string>& wanted,
                                               const std::string& host) {
  std::vector<InterfaceAddress> chosen;
  const auto take = [&](const auto& fits) {
    for (const InterfaceAddress& entry : all) {
      const auto same = [&](const InterfaceAddress& other) { return other.address == entry.address; };
      if (fits(entry) && std::none_of(chosen.begin(), chosen.end(), same)) chosen.push_back(entry);
    }
  };
  if (wanted.empty()) {
    // A routed address on "lo" comes last: NCCL and Gloo, given that name, would listen on 127.0.0.1.
    take(
        [](const InterfaceAddress& entry) { return entry.interface != "lo" && !is_loopback(entry.address); });
    take([](const InterfaceAddress& entry) { return !is_loopback(entry.address); });
  }
  for (const std::string& item : wanted)
    take([&](const InterfaceAddress& entry) { return matches(entry, item); });
  if (wanted.empty() || !chosen.empty()) return chosen;

  std::string has;
  for (const auto& [interface, address] : all)
    has += concat(has.empty() ? "" : ", ", interface, ' ', address);
  refuse("nothing in --network-interfaces matches on ", host, ", which has ",
         has.empty() ? "no address" : has, "; add one of its interfaces or networks");
}

}  // namespace roundel::agent
