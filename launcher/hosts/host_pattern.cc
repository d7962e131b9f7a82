#include "launcher/hosts/host_pattern.h"

#include <arpa/inet.h>

#include <algorithm>

#include "launcher/hosts/host_list.h"
#include "launcher/text/values.h"

namespace roundel::launcher {
namespace {

using Names = std::vector<std::string>;

constexpr size_t kMaxRangeDigits = 9;

void check_letters(std::string_view pattern, std::string_view piece) {
  if (is_made_of_alphanumerics(piece, "_.-") && !pattern.starts_with('-')) return;
  const bool ascii = std::none_of(piece.begin(), piece.end(), [](char byte) { return (byte & 0x80) != 0; });
  refuse(in_quotes(pattern), " is not a host name", ascii ? "" : ", as it has a character outside ASCII",
         "; use letters, digits, '_', '.' and '-', and begin with no '-'");
}

/// What one pair of brackets holds. `room` is how many numbers that may be.
Names expand_ranges(std::string_view pattern, std::string_view ranges, size_t room) {
  Names numbers;
  for (const std::string_view range : fields_of(ranges, ',')) {
    const size_t dash = range.find('-');
    const std::string_view low = trim(range.substr(0, dash));
    const std::string_view high = dash == std::string_view::npos ? low : trim(range.substr(dash + 1));
    if (!is_digits(low) || !is_digits(high) || std::max(low.size(), high.size()) > kMaxRangeDigits) {
      refuse(in_quotes(range), " in ", in_quotes(pattern), " is not a range of numbers with up to ",
             kMaxRangeDigits, " digits; write it like gpu[01-04,07]");
    }
    const size_t first = std::stoul(std::string(low));
    const size_t last = std::stoul(std::string(high));
    if (last < first) {
      refuse("the range in ", in_quotes(pattern), " runs backwards; did you mean [", high, '-', low, "]?");
    }
    if (numbers.size() + (last - first) >= room) {
      refuse(in_quotes(pattern), " stands for more than the limit of ", kMaxHosts, " hosts");
    }
    for (size_t number = first; number <= last; ++number) {
      std::string& digits = numbers.emplace_back(concat(number));
      if (digits.size() < low.size()) digits.insert(0, low.size() - digits.size(), '0');
    }
  }
  return numbers;
}

/// Follows each name with each ending.
void extend(Names& names, const Names& endings) {
  if (endings.size() == 1) {
    for (std::string& name : names) name += endings.front();
    return;
  }
  Names longer;
  for (const std::string& name : names) {
    for (const std::string& ending : endings) longer.push_back(name + ending);
  }
  names = std::move(longer);
}

}  // namespace

bool is_ipv6(std::string_view text) {
  const std::vector<std::string_view> parts = fields_of(text, '%');
  if (parts.size() > 2 || text.ends_with('%') || text.size() > kMaxNameBytes) return false;
  if (parts.size() == 2 && !is_made_of_alphanumerics(parts[1], "_.-")) return false;
  in6_addr address{};
  return ::inet_pton(AF_INET6, std::string(parts[0]).c_str(), &address) == 1;
}

std::vector<std::string> expand_host_pattern(std::string_view pattern) {
  if (pattern.empty()) refuse("there is no host name; write one like gpu1:2");
  Names names{""};
  size_t longest = 0;
  for (std::string_view rest = pattern; !rest.empty();) {
    Names endings;
    if (rest.starts_with('[')) {
      const size_t close = rest.find(']');
      if (close == std::string_view::npos)
        refuse(in_quotes(pattern), " lacks a ']'; write it like gpu[01-04]");
      endings = expand_ranges(pattern, rest.substr(1, close - 1), kMaxHosts / names.size());
      rest.remove_prefix(close + 1);
    } else {
      const std::string& letters = endings.emplace_back(rest.substr(0, rest.find('[')));
      check_letters(pattern, letters);
      rest.remove_prefix(letters.size());
    }
    const auto shorter = [](const std::string& a, const std::string& b) { return a.size() < b.size(); };
    longest += std::max_element(endings.begin(), endings.end(), shorter)->size();
    if (longest > kMaxNameBytes) {
      refuse("the host name ", in_quotes(pattern), " is above the limit of ", kMaxNameBytes, " bytes");
    }
    extend(names, endings);
  }
  if (is_digits(names.front())) {
    refuse(in_quotes(names.front()),
           " is a number, not a host name; write slots like gpu1:2, and ranges like gpu[1-4]");
  }
  return names;
}

}  // namespace roundel::launcher
