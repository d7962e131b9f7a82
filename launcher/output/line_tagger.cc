#include "launcher/output/line_tagger.h"

#include <algorithm>
#include <utility>

#include "common/concat.h"

namespace roundel::launcher {

std::string LineTagger::feed(std::string_view bytes) {
  std::string lines;
  if (bytes.empty()) return lines;
  lines.reserve(bytes.size() + bytes.size() / 4);
  size_t begin = 0;
  if (std::exchange(after_return_, bytes.back() == '\r') && bytes.front() == '\n') lines += bytes[begin++];

  // Two searches for one byte each are much faster than one search for either.
  size_t newline = bytes.find('\n', begin);
  size_t carriage_return = bytes.find('\r', begin);
  for (size_t end = 0; (end = std::min(newline, carriage_return)) != std::string_view::npos;) {
    if (end + 1 == newline) ++end;
    lines.append(tag_).append(unfinished_).append(bytes, begin, end + 1 - begin);
    unfinished_.clear();
    begin = end + 1;
    if (newline < begin) newline = bytes.find('\n', begin);
    if (carriage_return < begin) carriage_return = bytes.find('\r', begin);
  }
  unfinished_.append(bytes, begin);
  if (unfinished_.size() >= kMaxLineBytes) lines += flush();
  return lines;
}

std::string LineTagger::flush() {
  return unfinished_.empty() ? std::string() : concat(tag_, std::exchange(unfinished_, {}), '\n');
}

}  // namespace roundel::launcher
