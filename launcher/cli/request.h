#pragma once

#include <string>
#include <variant>

#include "launcher/options.h"

namespace roundel::launcher {

inline constexpr int kUsageStatus = 2;

/// Help, the version, a dry run or a usage error: print it and exit.
struct Reply {
  int status = 0;
  std::string text;
};

struct ServeAgent {};

/// Checks the hosts of a job that is not started.
struct Examine {
  Options job;
};

/// What the command line asks for. Options are a job to run.
using Request = std::variant<Reply, Options, Examine, ServeAgent>;

}  // namespace roundel::launcher
