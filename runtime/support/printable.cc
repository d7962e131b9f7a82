#include "runtime/support/printable.h"

#include <cstdint>

#include "common/concat.h"

namespace roundel::runtime {
namespace {

/// The bytes of the printable character that `text` begins with, or 0.
size_t character_length(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  if (lead < 0x80) return lead >= ' ' && lead != 0x7f ? 1 : 0;
  if (lead < 0xc2 || lead > 0xf4) return 0;
  const size_t length = lead < 0xe0 ? 2 : (lead < 0xf0 ? 3 : 4);
  if (text.size() < length) return 0;
  uint32_t code = lead & (0x7fU >> length);
  for (const char next : text.substr(1, length - 1)) {
    if ((next & 0xc0) != 0x80) return 0;
    code = code << 6 | (next & 0x3f);
  }
  const uint32_t smallest = length == 2 ? 0xa0 : (length == 3 ? 0x800 : 0x10000);
  const bool surrogate = code >= 0xd800 && code <= 0xdfff;
  return code >= smallest && code <= 0x10ffff && !surrogate ? length : 0;
}

}  // namespace

std::string printable(std::string_view text, size_t max_bytes) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  constexpr std::string_view kCut = "...";
  std::string line;
  size_t cut_at = 0;
  while (!text.empty()) {
    const size_t length = character_length(text);
    const auto byte = static_cast<uint8_t>(text[0]);
    line += length != 0 ? text.substr(0, length) : concat("\\x", kDigits[byte >> 4], kDigits[byte & 15]);
    text.remove_prefix(length != 0 ? length : 1);
    if (line.size() > max_bytes) return concat(line.substr(0, cut_at), kCut);
    if (line.size() + kCut.size() <= max_bytes) cut_at = line.size();
  }
  return line;
}

std::string in_quotes(std::string_view name) { return concat('\'', printable(name, 200), '\''); }

}  // namespace roundel::runtime
