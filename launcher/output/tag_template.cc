#include "launcher/output/tag_template.h"

#include "launcher/text/values.h"

namespace roundel::launcher {

std::string fill_template(std::string_view text, const std::map<std::string_view, std::string>& values) {
  std::string filled;
  for (size_t dollar = 0; (dollar = text.find('$')) != std::string_view::npos;) {
    filled += text.substr(0, dollar);
    text.remove_prefix(dollar + 1);
    const size_t brace = text.starts_with('{') ? 1 : 0;
    size_t end = brace;
    while (end < text.size() && is_made_of_alphanumerics(text.substr(end, 1), "_")) ++end;
    const auto value = values.find(text.substr(brace, end - brace));
    if (value != values.end() && (brace == 0 || text.substr(end).starts_with('}'))) {
      filled += value->second;
      text.remove_prefix(end + brace);
    } else {
      filled += '$';
      if (text.starts_with('$')) text.remove_prefix(1);
    }
  }
  return filled += text;
}

}  // namespace roundel::launcher
