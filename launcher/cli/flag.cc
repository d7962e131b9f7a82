#include "launcher/cli/flag.h"

#include "common/concat.h"
#include "launcher/text/values.h"

namespace roundel::launcher {
namespace {

constexpr size_t kHelpColumn = 34;
constexpr size_t kWidth = 100;

std::string describe(const Flag& flag) {
  std::string line;
  for (const std::string_view name : fields_of(flag.names, ' '))
    line += concat(line.empty() ? "  " : ", ", name);
  if (!flag.value.empty()) line += concat(' ', flag.value);
  std::string text;
  const auto end_line = [&] {
    text += concat(line, '\n');
    line.clear();
  };
  if (line.size() >= kHelpColumn) end_line();
  for (const std::string_view word : fields_of(flag.help, ' ')) {
    if (line.size() + 1 + word.size() > kWidth) end_line();
    if (line.size() < kHelpColumn) line.resize(kHelpColumn, ' ');
    line += concat(' ', word);
  }
  end_line();
  return text;
}

}  // namespace

std::string describe_flags(const FlagGroups& groups) {
  std::string text;
  for (const FlagGroup& group : groups) {
    std::string section;
    for (const Flag& flag : group.flags) {
      if (!flag.help.empty()) section += describe(flag);
    }
    if (!section.empty()) text += concat('\n', group.title, ":\n", section);
  }
  return text;
}

}  // namespace roundel::launcher
