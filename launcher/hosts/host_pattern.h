#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace roundel::launcher {

/// Whether the text is an IPv6 address, with or without a zone such as "%eth0".
[[nodiscard]] bool is_ipv6(std::string_view text);

/// The names that a pattern such as "gpu1", "n[08-10,12]" or "r[1-2]n[1-4]" stands for, in order.
/// Throws Failure for a bad name or range, and for more than kMaxHosts names before it makes them.
[[nodiscard]] std::vector<std::string> expand_host_pattern(std::string_view pattern);

}  // namespace roundel::launcher
