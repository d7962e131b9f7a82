#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "launcher/hosts/host_list.h"

namespace roundel::launcher {

struct SshOptions {
  int port = 0;               ///< 0 leaves it to the user's SSH configuration.
  std::string identity_file;  ///< So does an empty one.
};

/// What `roundel run` was asked to do, checked.
struct Options {
  std::vector<Host> hosts;           ///< In rank order, each with the slots that get a worker: at least one.
  std::vector<std::string> command;  ///< Not empty.
  SshOptions ssh;
  std::chrono::seconds start_timeout{30};
  bool verbose = false;
};

}  // namespace roundel::launcher
