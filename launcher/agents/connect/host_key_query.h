#pragma once

#include <functional>
#include <optional>
#include <string>

#include "common/fd.h"
#include "control/child.h"
#include "launcher/agents/connect/route.h"

namespace roundel::launcher {

/// Asks ssh whether the user's configuration leaves StrictHostKeyChecking unset for a host. An option on the
/// command line beats the configuration, so we may only give one if it does. Use it on the loop's thread.
class HostKeyQuery {
 public:
  /// Throws Failure if ssh cannot be started.
  HostKeyQuery(EventLoop& loop, Route route, std::function<void(bool unset)> on_answer);

 private:
  /// Has `ssh -G` print its settings, given `configuration` in place of the user's if that is not empty.
  void ask(const std::string& configuration, std::function<void(const std::string& settings)> on_settings);

  EventLoop& loop_;
  Route route_;
  std::function<void(bool)> on_answer_;
  Fd settings_;
  std::optional<Child> ssh_;
};

}  // namespace roundel::launcher
