#include "launcher/text/table.h"

#include <algorithm>
#include <array>
#include <ctime>

#include "common/concat.h"

namespace roundel::launcher {

std::string align(const std::vector<Row>& rows) {
  std::vector<size_t> widths;
  for (const Row& row : rows) {
    widths.resize(row.size());
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const Row& row : rows) {
    for (size_t i = 0; i + 1 < row.size(); ++i)
      text.append(row[i]).append(widths[i] - row[i].size() + 2, ' ');
    text += concat(row.back(), '\n');
  }
  return text;
}

std::string counted(size_t count, std::string_view noun) {
  return concat(count, ' ', noun, count == 1 ? "" : "s");
}

std::string time_text(std::chrono::system_clock::time_point time, bool is_utc) {
  const std::time_t seconds = std::chrono::system_clock::to_time_t(time);
  std::tm parts{};
  std::array<char, 64> text{};
  return {text.data(),
          is_utc ? std::strftime(text.data(), text.size(), "%FT%TZ", ::gmtime_r(&seconds, &parts))
                 : std::strftime(text.data(), text.size(), "%F %T", ::localtime_r(&seconds, &parts))};
}

}  // namespace roundel::launcher
