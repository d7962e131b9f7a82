#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace roundel::launcher {

/// Puts a tag before each line of a text. "\n", "\r" and "\r\n" each end a line. It goes a portion at a time,
/// since a text of empty lines grows many times over. Both views must outlive it.
class LineTagger {
 public:
  /// If the text `continues` a line that has its tag, its first line gets none.
  LineTagger(std::string_view tag, std::string_view text, bool continues);

  /// Replaces `portion` with the next lines, as many as reach `size` bytes. Returns false if none were left.
  [[nodiscard]] bool next(std::string& portion, size_t size);

 private:
  std::string_view tag_;
  std::string_view text_;
  bool continues_;
  size_t begin_ = 0;
  // The next of each. Two searches for one byte each are much faster than one search for either.
  size_t newline_;
  size_t carriage_return_;
};

}  // namespace roundel::launcher
