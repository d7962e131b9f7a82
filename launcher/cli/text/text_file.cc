#include "launcher/cli/text/text_file.h"

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>

#include "common/fd.h"
#include "launcher/cli/text/refusal.h"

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

void append_utf8(std::string& text, uint32_t code) {
  const int followers = code < 0x80 ? 0 : (code < 0x800 ? 1 : (code < 0x10000 ? 2 : 3));
  const uint32_t lead = followers == 0 ? 0 : 0xff80U >> followers;
  text += static_cast<char>(lead | code >> (6 * followers));
  for (int i = followers - 1; i >= 0; --i) text += static_cast<char>(0x80 | (code >> (6 * i) & 0x3f));
}

std::string from_utf16(std::string_view bytes, bool big_endian) {
  const auto unit = [&](size_t at) -> uint32_t {
    const auto first = static_cast<uint8_t>(bytes[at]);
    const auto second = static_cast<uint8_t>(bytes[at + 1]);
    return big_endian ? first << 8 | second : second << 8 | first;
  };
  std::string text;
  for (size_t at = 0; at + 1 < bytes.size(); at += 2) {
    uint32_t code = unit(at);
    if ((code & 0xfc00) == 0xd800 && at + 3 < bytes.size() && (unit(at + 2) & 0xfc00) == 0xdc00) {
      at += 2;
      code = 0x10000 + ((code & 0x3ff) << 10 | (unit(at) & 0x3ff));
    }
    append_utf8(text, code);
  }
  return text;
}

/// PowerShell's `>` writes UTF-16.
std::string to_utf8(std::string_view bytes) {
  if (bytes.size() >= 2 && bytes.size() % 2 == 0) {
    if (bytes.starts_with("\xff\xfe") || bytes[1] == '\0') return from_utf16(bytes, false);
    if (bytes.starts_with("\xfe\xff") || bytes[0] == '\0') return from_utf16(bytes, true);
  }
  return std::string(bytes);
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
