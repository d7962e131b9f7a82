#pragma once

#include <cstddef>
#include <string>

namespace roundel::launcher {

/// Turns one stream's bytes, cut anywhere, into runs of whole lines. "\n" and "\r" each end a line.
class LineBuffer {
 public:
  /// An unfinished line is broken once it is this long, which bounds the memory that a stream can hold.
  static constexpr size_t kMaxLineBytes = size_t{4} << 20;

  /// The lines that these bytes complete.
  [[nodiscard]] std::string feed(std::string bytes);

  /// The unfinished line, if there is one, with a newline added.
  [[nodiscard]] std::string flush();

  [[nodiscard]] const std::string& unfinished() const { return unfinished_; }

 private:
  std::string unfinished_;
};

}  // namespace roundel::launcher
