#pragma once

#include <optional>
#include <string>

namespace roundel::launcher {

/// A worker's exception, as PyTorch's @record has written it.
struct RecordedError {
  std::string message;    ///< "ValueError: no labels". Of a file in another format, all of its text.
  std::string traceback;  ///< May be empty.

  /// From the contents of a worker's error file. Nothing for an empty one.
  [[nodiscard]] static std::optional<RecordedError> parse(const std::string& contents);
};

}  // namespace roundel::launcher
