#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace roundel::launcher {

/// Turns one stream's bytes, cut anywhere, into whole lines behind a tag. "\n", "\r" and "\r\n" each end a
/// line.
class LineTagger {
 public:
  /// An unfinished line is broken once it is this long, which bounds the memory that a stream can hold.
  static constexpr size_t kMaxLineBytes = size_t{4} << 20;

  explicit LineTagger(std::string tag) : tag_(std::move(tag)) {}

  /// The lines that these bytes complete.
  [[nodiscard]] std::string feed(std::string_view bytes);

  /// The unfinished line, if there is one, with a newline added.
  [[nodiscard]] std::string flush();

 private:
  std::string tag_;
  std::string unfinished_;
  bool after_return_ = false;  ///< The last byte was "\r".
};

}  // namespace roundel::launcher
