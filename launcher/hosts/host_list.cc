#include "launcher/hosts/host_list.h"

#include <arpa/inet.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <set>

#include "common/concat.h"
#include "common/failure.h"

namespace roundel::launcher {
namespace {

constexpr size_t kMaxNameBytes = 255;

[[noreturn]] void refuse(const std::string& message) {
  throw Failure(Failure::Kind::kInvalidArgument, message);
}

std::string_view trim(std::string_view text) {
  const size_t first = text.find_first_not_of(" \t");
  return first == std::string_view::npos ? "" : text.substr(first, text.find_last_not_of(" \t") - first + 1);
}

bool fits_name(unsigned char letter) {
  return std::isalnum(letter) != 0 || letter == '_' || letter == '.' || letter == '-';
}

Host parse_host(std::string_view item) {
  const size_t colon = item.find(':');
  const std::string_view name = trim(item.substr(0, colon));
  if (name.empty()) refuse("-H has an item with no host name; write it like gpu1:2,gpu2:2");
  if (name.size() > kMaxNameBytes)
    refuse(concat("-H has a host name of more than ", kMaxNameBytes, " bytes"));
  if (name.starts_with('-') || !std::all_of(name.begin(), name.end(), fits_name)) {
    refuse(concat("-H: '", name, "' is not a host name; use letters, digits, '_', '.' and '-', ",
                  "and separate hosts with commas"));
  }
  if (colon == std::string_view::npos) return {std::string(name), 1};
  return {std::string(name),
          parse_count(concat("-H: the slots of ", name), trim(item.substr(colon + 1)), kMaxSlots)};
}

}  // namespace

std::vector<Host> parse_host_list(std::string_view list) {
  std::vector<Host> hosts;
  std::set<std::string> names;
  uint32_t slots = 0;
  for (size_t begin = 0; begin <= list.size();) {
    const size_t end = std::min(list.find(',', begin), list.size());
    const Host& host = hosts.emplace_back(parse_host(list.substr(begin, end - begin)));
    if (!names.insert(host.name).second) {
      refuse(concat("-H lists ", host.name, " twice; list it once, with all of its slots"));
    }
    slots += host.slots;
    if (slots > kMaxWorkers) refuse(concat("-H has more than the limit of ", kMaxWorkers, " slots"));
    begin = end + 1;
  }
  return hosts;
}

uint32_t parse_count(std::string_view what, std::string_view text, uint32_t most) {
  uint32_t count = 0;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, count).ptr != end || count == 0 || count > most) {
    refuse(concat(what, " must be a whole number from 1 to ", most, ", not '", text, "'"));
  }
  return count;
}

bool is_local(const std::string& name) {
  if (name == "localhost") return true;
  in_addr address{};
  if (::inet_pton(AF_INET, name.c_str(), &address) == 1) {
    return ntohl(address.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
  }
  std::array<char, kMaxNameBytes + 1> buffer{};
  if (::gethostname(buffer.data(), kMaxNameBytes) != 0) return false;
  const std::string_view own = buffer.data();
  return name == own || name == own.substr(0, own.find('.'));
}

}  // namespace roundel::launcher
