#pragma once

#include <string>

#include "control/key.h"
#include "launcher/cli/arguments.h"
#include "launcher/text/refusal.h"

namespace roundel::launcher {

struct NodeKey {
  Key key;
  std::string advice;  ///< What to do if the master has another.
};

/// The key of --key, of the file in ROUNDEL_KEY_FILE, or in ROUNDEL_KEY, which it unsets so that no worker
/// logs it. Otherwise that of `default_path`, or if that is empty, of a file in the user's home, which it
/// makes at first use. `master` is the master's host, for messages. Throws Failure.
[[nodiscard]] NodeKey find_node_key(Arguments& arguments, const std::string& default_path,
                                    const std::string& master, Notes& notes);

}  // namespace roundel::launcher
