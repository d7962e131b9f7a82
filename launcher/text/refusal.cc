#include "launcher/text/refusal.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "launcher/text/values.h"

namespace roundel::launcher {
namespace {

constexpr size_t kMaxShownBytes = 200;

size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t i = 1; i < row.size(); ++i) {
      const size_t replaced = diagonal + (letter == to[i - 1] ? 0 : 1);
      diagonal = std::exchange(row[i], std::min({replaced, row[i] + 1, row[i - 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

std::string one_line(std::string_view text) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string line;
  for (const unsigned char byte : text) {
    const bool inside_character = (byte & 0xc0) == 0x80;
    if (line.size() >= kMaxShownBytes + (inside_character ? 3 : 0)) return line + "...";
    if ((byte < ' ' && byte != '\t') || byte == 0x7f) {
      line += concat("\\x", kDigits[byte >> 4], kDigits[byte & 15]);
    } else {
      line += static_cast<char>(byte);
    }
  }
  return line;
}

std::string in_quotes(std::string_view text) { return concat('\'', one_line(text), '\''); }

std::string_view likely_meant(std::string_view word, const std::vector<std::string_view>& candidates) {
  if (word.size() > kMaxShownBytes) return {};
  const std::string plain = lowered(word);
  std::string_view best;
  size_t to_beat = std::min<size_t>(word.size() / 2, 3) + 1;
  for (const std::string_view candidate : candidates) {
    const size_t distance = edit_distance(plain, candidate);
    if (distance >= to_beat) continue;
    to_beat = distance;
    best = candidate;
  }
  return best;
}

std::string enumerate(const std::vector<std::string_view>& items, std::string_view conjunction) {
  std::string text;
  for (size_t i = 0; i < items.size(); ++i) {
    if (i != 0) text += i + 1 == items.size() ? concat(' ', conjunction, ' ') : ", ";
    text += items[i];
  }
  return text;
}

}  // namespace roundel::launcher
