#pragma once

#include <array>
#include <charconv>
#include <string>
#include <type_traits>

namespace roundel {

template <class Piece>
void append_piece(std::string& text, const Piece& piece) {
  if constexpr (std::is_arithmetic_v<Piece> && !std::is_same_v<Piece, char>) {
    std::array<char, 32> digits{};
    text.append(digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), piece).ptr);
  } else {
    text += piece;
  }
}

/// Joins strings and numbers into a message. The worker library uses it in place of a formatting library,
/// which could clash with the copy that the host program brings.
template <class... Pieces>
[[nodiscard]] std::string concat(const Pieces&... pieces) {
  std::string text;
  (append_piece(text, pieces), ...);
  return text;
}

}  // namespace roundel
