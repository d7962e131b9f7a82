#include "launcher/hosts/hostfile.h"

#include <algorithm>

#include "launcher/hosts/host_tally.h"
#include "launcher/text/text_file.h"
#include "launcher/text/values.h"

namespace roundel::launcher {
namespace {

/// The line without its comment.
std::string_view content_of(std::string_view line) {
  if (line.size() > kMaxHostfileLineBytes) {
    refuse("the line is above the limit of ", kMaxHostfileLineBytes, " bytes; write one host a line");
  }
  return trim(line.substr(0, line.find('#')));
}

HostEntry parse_line(std::string_view content) {
  if (split_outside_brackets(content, ',').size() > 1 || content.find(';') != std::string_view::npos) {
    refuse("\"", one_line(content), "\" has a ',' or ';'; write one host a line, like \"gpu1 slots=2\", ",
           "and begin a comment with '#'");
  }
  return parse_host_entry(entry_words(content), content);
}

}  // namespace

std::vector<Host> parse_hostfile(std::string_view name, std::string_view bytes, Notes& notes) {
  const std::string text = plain_text(name, bytes);
  HostTally tally(notes);
  std::string_view rest = text;
  for (size_t number = 1; !rest.empty(); ++number) {
    const std::string_view line = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(std::min(line.size() + 1, rest.size()));
    try {
      const std::string_view content = content_of(line);
      if (!content.empty()) tally.add(parse_line(content), concat(name, ':', number));
    } catch (const Failure& failure) {
      refuse(name, ':', number, ": ", failure.what());
    }
  }
  if (tally.hosts().empty()) refuse(name, ": there is no host in it; add a line like \"gpu1 slots=2\"");
  return tally.hosts();
}

std::vector<Host> read_hostfile(const std::string& path, Notes& notes) {
  return parse_hostfile(one_line(path), read_bounded("hostfile", path, kMaxHostfileBytes), notes);
}

}  // namespace roundel::launcher
