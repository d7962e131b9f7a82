#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "launcher/hosts/host_list.h"

namespace roundel::launcher {

inline constexpr size_t kMaxHostfileBytes = size_t{16} << 20;
inline constexpr size_t kMaxHostfileLineBytes = size_t{64} << 10;

/// Reads the contents of a hostfile, which messages call `name`. Returns at least one host, or throws a
/// Failure that gives the line and a fix. Does no I/O.
[[nodiscard]] std::vector<Host> parse_hostfile(std::string_view name, std::string_view bytes, Notes& notes);

/// The same for a file or a pipe.
[[nodiscard]] std::vector<Host> read_hostfile(const std::string& path, Notes& notes);

}  // namespace roundel::launcher
