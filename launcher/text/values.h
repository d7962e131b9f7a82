#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

// Reads words, numbers and truth values. Each parse_ function throws a Failure that begins with `what`.

namespace roundel::launcher {

inline constexpr std::string_view kBlanks = " \t\n\r\v\f";
inline constexpr uint32_t kMaxPort = 65535;

[[nodiscard]] std::string_view trim(std::string_view text);
[[nodiscard]] std::string lowered(std::string_view text);

/// Of this process. Empty if it is not set.
[[nodiscard]] std::string variable(const char* name);

/// The pieces between separators, empty ones included.
[[nodiscard]] std::vector<std::string_view> fields_of(std::string_view text, char separator);

/// Whether there is at least one digit, and nothing else.
[[nodiscard]] bool is_digits(std::string_view text);

/// Whether each character is an ASCII letter, a digit or one of `others`.
[[nodiscard]] bool is_made_of_alphanumerics(std::string_view text, std::string_view others);

/// Takes "12", "+12", "1_200" and "12.0".
[[nodiscard]] uint32_t parse_whole(std::string_view what, std::string_view text, uint32_t least,
                                   uint32_t most);

/// A number from 0 to `most`, with or without a fraction.
[[nodiscard]] double parse_real(std::string_view what, std::string_view text, uint32_t most);

/// Takes true, yes, on and 1, and their opposites, in any case.
[[nodiscard]] bool parse_truth(std::string_view what, std::string_view text);

}  // namespace roundel::launcher
