#include "launcher/hosts/host_entry.h"

#include <algorithm>
#include <map>
#include <optional>

#include "launcher/hosts/host_pattern.h"
#include "launcher/text/values.h"

namespace roundel::launcher {
namespace {

constexpr size_t kNone = std::string_view::npos;

/// Values by key.
using Traits = std::map<std::string, std::string>;

bool looks_like_port(std::string_view number) {
  if (!is_digits(number) || number.size() > 5) return false;
  const size_t value = std::stoul(std::string(number));
  return value == 22 || value == 222 || (value > 1024 && value <= kMaxPort);
}

std::string port_hint(std::string_view port) {
  return concat("the number after ':' is slots; for an SSH port, use -p ", port, ", or port=", port,
                " in a hostfile");
}

/// Open MPI's other spellings are taken too.
std::string known_key(std::string_view typed, std::string_view value, std::string_view source) {
  std::string key = lowered(typed);
  std::replace(key.begin(), key.end(), '-', '_');
  if (key == "cpu" || key == "count") return "slots";
  if (key == "slots_max") return "max_slots";
  if (key == "username") return "user";
  const std::vector<std::string_view> keys{"slots", "max_slots", "user", "port", "rack"};
  if (std::find(keys.begin(), keys.end(), key) != keys.end()) return key;
  const std::string_view meant = likely_meant(key, keys);
  refuse("unknown key ", in_quotes(typed), " in \"", one_line(source), "\"; ",
         meant.empty() ? concat("the keys are ", enumerate(keys, "and"))
                       : concat("did you mean ", meant, '=', one_line(value), '?'));
}

std::string_view unquoted(std::string_view text) {
  const bool quoted = text.size() >= 2 && text[0] == text.back() && (text[0] == '"' || text[0] == '\'');
  return quoted ? text.substr(1, text.size() - 2) : text;
}

void set_once(Traits& traits, const std::string& key, std::string_view value, std::string_view source) {
  if (traits.emplace(key, value).first->second == value) return;
  refuse("\"", one_line(source), "\" gives ", key, " as both ", in_quotes(traits[key]), " and ",
         in_quotes(value), "; keep one");
}

Traits read_traits(const std::vector<std::string>& words, std::string_view source) {
  Traits traits;
  for (size_t i = 1; i < words.size(); ++i) {
    const std::string_view word = words[i];
    const size_t equals = word.find('=');
    if (equals == kNone) {
      const std::string_view number = word.substr(word.find_last_not_of("0123456789") + 1);
      const bool means_slots = is_digits(word) || lowered(word).starts_with("slot");
      refuse(in_quotes(word), " in \"", one_line(source), "\" is not key=value; ",
             means_slots ? concat("did you mean slots=", number.empty() ? "N" : one_line(number), '?')
                         : "write one host a line, and begin a comment with '#'");
    }
    const std::string_view value = unquoted(word.substr(equals + 1));
    set_once(traits, known_key(word.substr(0, equals), value, source), value, source);
  }
  return traits;
}

struct Address {
  std::string_view host;
  std::optional<std::string_view> slots;
  bool ipv6 = false;
};

Address read_address(std::string_view word, bool has_slots) {
  const size_t last_colon = word.rfind(':');
  if (last_colon == kNone) return {word};
  const std::string_view before = word.substr(0, last_colon);
  const std::string_view after = word.substr(last_colon + 1);
  const auto is_bracketed_ipv6 = [](std::string_view text) {
    return text.starts_with('[') && text.ends_with(']') && is_ipv6(text.substr(1, text.size() - 2));
  };
  if (is_bracketed_ipv6(word)) return {word.substr(1, word.size() - 2), std::nullopt, true};
  if (is_bracketed_ipv6(before)) return {before.substr(1, before.size() - 2), after, true};
  if (is_ipv6(before) && is_digits(after) && !(has_slots && is_ipv6(word))) {
    refuse("it is unclear where the address in ", in_quotes(word), " ends; write [", before,
           "]:", one_line(after), is_ipv6(word) ? concat(" or [", word, ']') : "");
  }
  if (is_ipv6(word)) return {word, std::nullopt, true};
  const size_t other_colon = before.rfind(':');
  if (other_colon == kNone) return {before, after};
  const std::string_view host = before.substr(0, other_colon);
  const std::string_view port = before.substr(other_colon + 1);
  if (is_digits(port) && is_digits(after) && (host.find(':') == kNone || is_bracketed_ipv6(host))) {
    refuse(in_quotes(word), " has two numbers, and only slots may follow ':'; for a port, write \"",
           one_line(host), " port=", one_line(port), " slots=", one_line(after), "\" in a hostfile");
  }
  refuse(in_quotes(word), " is neither name:slots nor an IPv6 address; write it like gpu1:2 or [fd00::2]:2");
}

std::string read_label(const Traits& traits, const std::string& key, std::string_view others) {
  const auto found = traits.find(key);
  if (found == traits.end()) return "";
  const std::string& label = found->second;
  if (label.empty() || label.size() > kMaxNameBytes || label.starts_with('-') ||
      !is_made_of_alphanumerics(label, others)) {
    refuse(in_quotes(label), " cannot name a ", key, "; use 1 to ", kMaxNameBytes,
           " letters, digits and characters of ", others, " and begin with no '-'");
  }
  return label;
}

uint32_t read_number(const Traits& traits, const std::string& key, uint32_t most, std::string_view source) {
  const auto found = traits.find(key);
  if (found == traits.end()) return 0;
  return parse_whole(concat(key, " in \"", one_line(source), '"'), found->second, 1, most);
}

}  // namespace

std::vector<std::string_view> split_outside_brackets(std::string_view text, char separator) {
  std::vector<std::string_view> pieces;
  size_t begin = 0;
  bool inside = false;
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '[' || text[at] == ']') inside = text[at] == '[';
    if (inside || text[at] != separator) continue;
    pieces.push_back(text.substr(begin, at - begin));
    begin = at + 1;
  }
  pieces.push_back(text.substr(begin));
  return pieces;
}

std::vector<std::string> entry_words(std::string_view text) {
  std::string spaced(text);
  for (const char blank : kBlanks) std::replace(spaced.begin(), spaced.end(), blank, ' ');
  std::vector<std::string> words;
  bool wants_more = false;
  for (const std::string_view piece : split_outside_brackets(spaced, ' ')) {
    if (piece.empty()) continue;
    const bool continues = piece.starts_with('=') || (piece.starts_with(':') && !piece.starts_with("::"));
    if (words.empty() || !(wants_more || continues)) words.emplace_back();
    words.back() += piece;
    wants_more = piece.ends_with('=') || (piece.ends_with(':') && !piece.ends_with("::"));
  }
  return words;
}

HostEntry parse_host_entry(const std::vector<std::string>& words, std::string_view source) {
  std::string_view word = unquoted(words.front());
  if (word.find('=') != kNone) {
    refuse("\"", one_line(source), "\" does not begin with a host name; write it like \"gpu1 slots=2\"");
  }
  Traits traits = read_traits(words, source);
  if (const size_t at = word.rfind('@'); at != kNone) {
    set_once(traits, "user", word.substr(0, at), source);
    word.remove_prefix(at + 1);
  }
  const Address address = read_address(word, traits.contains("slots"));
  HostEntry entry;
  entry.names = address.ipv6 ? std::vector{std::string(address.host)} : expand_host_pattern(address.host);
  if (address.slots) {
    if (looks_like_port(*address.slots) && !traits.contains("port")) {
      entry.doubt = concat("in ", in_quotes(word), ' ', port_hint(*address.slots));
      if (traits.contains("slots") || std::stoul(std::string(*address.slots)) > kMaxSlots)
        refuse(entry.doubt);
    }
    set_once(traits, "slots", *address.slots, source);
  }
  const uint32_t slots = read_number(traits, "slots", kMaxSlots, source);
  const uint32_t most = read_number(traits, "max_slots", slots == 0 ? kMaxSlots : kMaxWorkers, source);
  if (most != 0 && most < slots) {
    refuse("\"", one_line(source), "\" has more slots than max_slots; lower slots, or drop max_slots");
  }
  entry.traits = {.slots = slots != 0 ? slots : most,
                  .user = read_label(traits, "user", "_.-@\\"),
                  .port = static_cast<int>(read_number(traits, "port", kMaxPort, source)),
                  .rack = read_label(traits, "rack", "_.-/:")};
  return entry;
}

}  // namespace roundel::launcher
