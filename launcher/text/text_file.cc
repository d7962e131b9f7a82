#include "launcher/text/text_file.h"

#include <endian.h>
#include <fcntl.h>

#include <algorithm>
#include <array>
#include <utility>

#include <boost/locale/encoding_utf.hpp>

#include "common/fd.h"
#include "launcher/text/refusal.h"

namespace roundel::launcher {
namespace {

using Replacement = std::pair<std::string_view, std::string_view>;

// A byte-order mark may be anywhere, since files get concatenated.
constexpr auto kReplacements = std::to_array<Replacement>({{"\r\r\n", "\n"},
                                                           {"\r\n", "\n"},
                                                           {"\r", "\n"},
                                                           {"\u00a0", " "},
                                                           {"\u202f", " "},
                                                           {"\u3000", " "},
                                                           {"\u200b", ""},
                                                           {"\ufeff", ""}});

/// PowerShell's `>` writes UTF-16, with a byte-order mark.
std::string to_utf8(std::string_view bytes) {
  const bool is_big_endian = bytes.starts_with("\xfe\xff");
  if (!(is_big_endian || bytes.starts_with("\xff\xfe")) || bytes.size() % 2 != 0) return std::string(bytes);
  std::u16string units(bytes.size() / 2, 0);
  bytes.copy(reinterpret_cast<char*>(units.data()), bytes.size());
  for (char16_t& unit : units) unit = is_big_endian ? be16toh(unit) : le16toh(unit);
  return boost::locale::conv::utf_to_utf<char>(units);
}

}  // namespace

std::string read_bounded(std::string_view kind, const std::string& path, size_t max_bytes) {
  const auto fail = [&](int error) {
    refuse("cannot read the ", kind, ' ', in_quotes(path), ": ", errno_text(error));
  };
  const Fd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOCTTY));
  if (!file) fail(errno);
  std::string bytes;
  std::array<char, 65536> chunk;
  while (bytes.size() <= max_bytes) {
    const ssize_t got = ::read(file.get(), chunk.data(), chunk.size());
    if (got == 0) return bytes;
    if (got < 0 && errno != EINTR) fail(errno);
    if (got > 0) bytes.append(chunk.data(), static_cast<size_t>(got));
  }
  refuse("the ", kind, ' ', in_quotes(path), " is above the limit of ", max_bytes,
         " bytes; is it the right file?");
}

std::string plain_text(std::string_view name, std::string_view bytes) {
  const std::string decoded = to_utf8(bytes);
  std::string_view rest = decoded;
  if (rest.ends_with('\x1a')) rest.remove_suffix(1);  // DOS's end of file.
  std::string text;
  while (!rest.empty()) {
    if (rest[0] == '\0') {
      refuse(name, ':', std::count(text.begin(), text.end(), '\n') + 1,
             ": this is not text, as it has a zero byte; save the file as UTF-8");
    }
    Replacement step{rest.substr(0, 1), rest.substr(0, 1)};
    if (rest[0] == '\r' || (rest[0] & 0x80) != 0) {
      const auto begins_rest = [&](const Replacement& entry) { return rest.starts_with(entry.first); };
      const auto* found = std::find_if(kReplacements.begin(), kReplacements.end(), begins_rest);
      if (found != kReplacements.end()) step = *found;
    }
    text += step.second;
    rest.remove_prefix(step.first.size());
  }
  return text;
}

}  // namespace roundel::launcher
