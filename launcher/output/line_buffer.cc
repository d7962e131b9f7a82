#include "launcher/output/line_buffer.h"

#include <cstring>
#include <utility>

namespace roundel::launcher {
namespace {

/// The position after the last `letter`, or 0.
size_t end_of_last(std::string_view bytes, char letter) {
  const auto* found = static_cast<const char*>(::memrchr(bytes.data(), letter, bytes.size()));
  return found == nullptr ? 0 : found + 1 - bytes.data();
}

}  // namespace

std::string LineBuffer::feed(std::string bytes) {
  size_t end = end_of_last(bytes, '\n');
  end += end_of_last(std::string_view(bytes).substr(end), '\r');
  if (end == 0) {
    unfinished_ += bytes;
    return unfinished_.size() >= kMaxLineBytes ? flush() : std::string();
  }
  std::string lines = std::exchange(unfinished_, bytes.substr(end));
  bytes.resize(end);
  if (lines.empty()) return bytes;
  lines += bytes;
  return lines;
}

std::string LineBuffer::flush() {
  if (!unfinished_.empty()) unfinished_ += '\n';
  return std::exchange(unfinished_, {});
}

}  // namespace roundel::launcher
