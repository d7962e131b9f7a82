#pragma once

#include "launcher/agents/options.h"
#include "launcher/cli/arguments.h"
#include "launcher/text/refusal.h"

// The options that have to do with standing agents. Everything throws Failure.

namespace roundel::launcher {

[[nodiscard]] Key read_key(const std::string& path);

void note_if_readable_by_all(const std::string& key_path, Notes& notes);

/// Reads "HOST:PORT", "HOST", ":PORT" or "PORT", and returns "HOST:PORT". `host` and `port` are the defaults;
/// with 0 for `port`, one must be given.
[[nodiscard]] std::string parse_address(const Given& given, const std::string& host, uint32_t port,
                                        uint32_t least_port);

/// Reads --agent-port, --job-name and --launcher-timeout.
[[nodiscard]] DaemonOptions read_daemons(const Arguments& arguments, Key key);

}  // namespace roundel::launcher
