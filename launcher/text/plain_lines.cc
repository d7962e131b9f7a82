#include "launcher/text/plain_lines.h"

#include "common/concat.h"
#include "control/split.h"

namespace roundel::launcher {
namespace {

constexpr size_t kMaxLineBytes = 500;

std::string without_control_codes(std::string_view line) {
  std::string plain;
  for (size_t at = 0; at < line.size(); ++at) {
    const auto letter = static_cast<unsigned char>(line[at]);
    if (line.substr(at).starts_with("\033[")) {
      // Its parameters are digits and punctuation, and a letter ends it.
      at += 2;
      while (at < line.size() && line[at] >= ' ' && line[at] < '@') ++at;
    } else if (letter == '\t' || (letter >= ' ' && letter != '\x7f')) {
      plain += line[at];
    }
  }
  return plain;
}

std::string shortened(std::string line) {
  if (line.size() <= kMaxLineBytes) return line;
  size_t end = kMaxLineBytes;
  // Not within a character of UTF-8.
  while (end + 3 > kMaxLineBytes && (line[end] & 0xC0) == 0x80) --end;
  return line.substr(0, end) + "...";
}

}  // namespace

std::vector<std::string> last_plain_lines(std::string_view text, size_t count) {
  std::vector<std::string> lines;
  for (const std::string& line : split(text, '\n')) {
    std::string last;
    for (const std::string& state : split(line, '\r')) {
      std::string plain = without_control_codes(state);
      if (plain.find_first_not_of(" \t") != std::string::npos) last = std::move(plain);
    }
    if (!last.empty()) lines.push_back(shortened(std::move(last)));
  }
  if (lines.size() > count) lines.erase(lines.begin(), lines.end() - count);
  return lines;
}

std::string behind_margin(std::string_view margin, const std::vector<std::string>& lines) {
  std::string text;
  for (const std::string& line : lines) text += concat(margin, line, '\n');
  return text;
}

}  // namespace roundel::launcher
