#include "launcher/text/values.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <optional>

#include "launcher/text/refusal.h"

namespace roundel::launcher {
namespace {

/// Allows the spellings of Python and YAML, which Horovod's users write.
template <class Number>
std::optional<Number> read_number(std::string_view text) {
  std::string plain(text.substr(text.starts_with('+') ? 1 : 0));
  if (plain.starts_with('-') || plain.starts_with('_') || plain.ends_with('_')) return std::nullopt;
  std::erase(plain, '_');
  Number number{};
  const auto [end, error] = std::from_chars(plain.data(), plain.data() + plain.size(), number);
  if (error != std::errc() || end != plain.data() + plain.size()) return std::nullopt;
  return number;
}

}  // namespace

std::string_view trim(std::string_view text) {
  const size_t first = text.find_first_not_of(kBlanks);
  if (first == std::string_view::npos) return "";
  return text.substr(first, text.find_last_not_of(kBlanks) - first + 1);
}

std::string lowered(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return lower;
}

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

std::vector<std::string_view> fields_of(std::string_view text, char separator) {
  std::vector<std::string_view> pieces;
  for (size_t begin = 0; begin <= text.size(); begin += pieces.back().size() + 1) {
    pieces.push_back(text.substr(begin, text.find(separator, begin) - begin));
  }
  return pieces;
}

bool is_digits(std::string_view text) {
  return !text.empty() && text.find_first_not_of("0123456789") == std::string_view::npos;
}

bool is_made_of_alphanumerics(std::string_view text, std::string_view others) {
  return std::all_of(text.begin(), text.end(), [&](char letter) {
    return std::isalnum(static_cast<unsigned char>(letter)) != 0 ||
           others.find(letter) != std::string_view::npos;
  });
}

uint32_t parse_whole(std::string_view what, std::string_view text, uint32_t least, uint32_t most) {
  std::string_view digits = trim(text);
  // No longer run of zeros: "1.000" may mean a thousand.
  if (digits.ends_with(".0")) digits.remove_suffix(2);
  const std::optional<uint32_t> number = read_number<uint32_t>(digits);
  if (!number || *number < least || *number > most) {
    refuse(what, " must be a whole number from ", least, " to ", most, ", not ", in_quotes(text));
  }
  return *number;
}

double parse_real(std::string_view what, std::string_view text, uint32_t most) {
  const std::optional<double> number = read_number<double>(trim(text));
  if (number && *number <= most) return *number;
  refuse(what, " must be a number from 0 to ", most, ", such as 0.5, not ", in_quotes(text));
}

bool parse_truth(std::string_view what, std::string_view text) {
  const std::string word = lowered(trim(text));
  if (word == "true" || word == "yes" || word == "on" || word == "1") return true;
  if (word == "false" || word == "no" || word == "off" || word == "0") return false;
  refuse(what, " must be true or false, not ", in_quotes(text));
}

}  // namespace roundel::launcher
