#include "launcher/output/line_tagger.h"

#include <algorithm>
#include <utility>

namespace roundel::launcher {

LineTagger::LineTagger(std::string_view tag, std::string_view text, bool continues)
    : tag_(tag),
      text_(text),
      continues_(continues),
      newline_(text.find('\n')),
      carriage_return_(text.find('\r')) {}

bool LineTagger::next(std::string& portion, size_t size) {
  portion.clear();
  while (begin_ < text_.size() && portion.size() < size) {
    size_t last = std::min({newline_, carriage_return_, text_.size() - 1});
    if (last + 1 == newline_) ++last;
    if (!std::exchange(continues_, false)) portion += tag_;
    portion.append(text_.data() + begin_, last + 1 - begin_);
    begin_ = last + 1;
    if (newline_ < begin_) newline_ = text_.find('\n', begin_);
    if (carriage_return_ < begin_) carriage_return_ = text_.find('\r', begin_);
  }
  return !portion.empty();
}

}  // namespace roundel::launcher
