#include "launcher/agents/connect/host_key_query.h"

#include <pwd.h>

#include "common/failure.h"
#include "control/descriptors.h"

namespace roundel::launcher {
namespace {

bool says(const std::string& settings, std::string_view policy) {
  return settings.find(concat("\nstricthostkeychecking ", policy, '\n')) != std::string::npos;
}

/// The user's files, then a value of our own. ssh takes the first value that it meets.
std::string configuration_with_fallback() {
  const passwd* account = ::getpwuid(::getuid());
  return concat("Include \"", account != nullptr ? account->pw_dir : "~", "/.ssh/config\"\n",
                "Include /etc/ssh/ssh_config\nStrictHostKeyChecking accept-new\n");
}

}  // namespace

HostKeyQuery::HostKeyQuery(EventLoop& loop, Route route, std::function<void(bool)> on_answer)
    : loop_(loop), route_(std::move(route)), on_answer_(std::move(on_answer)) {
  ask("", [this](const std::string& settings) {
    if (!says(settings, "ask")) return on_answer_(false);
    // That is the default, but the user may have chosen it too.
    ask(configuration_with_fallback(),
        [this](const std::string& ours) { on_answer_(says(ours, "accept-new")); });
  });
}

void HostKeyQuery::ask(const std::string& configuration,
                       std::function<void(const std::string&)> on_settings) {
  const Fd input = make_memory_file(configuration);
  const Fd null = open_null();
  settings_ = make_memory_file("");
  Spawn spawn{.program = route_.program,
              .arguments = {"ssh", "-G"},
              .environment = own_environment(),
              .input = input.get(),
              .output = settings_.get(),
              .error = null.get()};
  std::vector<std::string>& words = spawn.arguments;
  if (!configuration.empty()) words.insert(words.end(), {"-F", "/proc/self/fd/0"});
  words.insert(words.end(), route_.options.begin(), route_.options.end());
  words.insert(words.end(), {"--", route_.host});
  ssh_.emplace(loop_, spawn, [this, on_settings = std::move(on_settings)](Exit /*exit*/) {
    on_settings(read_file(concat("/proc/self/fd/", settings_.get())));
  });
}

}  // namespace roundel::launcher
