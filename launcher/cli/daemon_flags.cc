#include "launcher/cli/daemon_flags.h"

#include <sys/stat.h>

#include <filesystem>

#include "launcher/agents/connect/route.h"
#include "launcher/hosts/host_list.h"
#include "launcher/hosts/host_pattern.h"
#include "launcher/text/text_file.h"
#include "launcher/text/values.h"

namespace roundel::launcher {
namespace {

constexpr size_t kMaxKeyBytes = 64 << 10;
constexpr uint32_t kMaxLauncherTimeout = 7 * 86'400;

uint32_t purpose_of(const std::vector<std::string>& command) {
  std::error_code ignored;
  std::string all = std::filesystem::current_path(ignored);
  for (const std::string& word : command) all += '\0' + word;
  return fingerprint(all);
}

/// Running the same command again must find the job. It gives away no argument, since those may be secrets.
std::string default_job_name(const std::vector<std::string>& command, uint32_t purpose) {
  const std::string stem = command.empty() ? "roundel" : command[0].substr(command[0].rfind('/') + 1, 32);
  return concat(is_made_of_alphanumerics(stem, "_.-") ? stem : "job", '-', purpose);
}

}  // namespace

Key read_key(const std::string& path) {
  return Key::parse(in_quotes(path),
                    plain_text(one_line(path), read_bounded("key file", path, kMaxKeyBytes)));
}

void note_if_readable_by_all(const std::string& key_path, Notes& notes) {
  struct stat status {};
  if (::stat(key_path.c_str(), &status) != 0 || (status.st_mode & S_IROTH) == 0) return;
  notes.push_back(concat("every user may read the key file ", in_quotes(key_path),
                         ", and so run commands as the agents' user; use `chmod 600` on it"));
}

std::string parse_address(const Given& given, const std::string& host, uint32_t port, uint32_t least_port) {
  std::string_view name = trim(given.value);
  const size_t colon = is_ipv6(name) || name.ends_with(']') ? std::string_view::npos : name.rfind(':');
  if (is_digits(name) || colon != std::string_view::npos) {
    port = parse_whole(given.origin + ": the port", name.substr(colon + 1), least_port, kMaxPort);
    name = is_digits(name) ? "" : name.substr(0, colon);
  } else if (port == 0 || name.empty()) {
    refuse(given.origin, " needs a port, or an address and a port like 0.0.0.0:9000, not ",
           in_quotes(given.value));
  }
  if (name.starts_with('[') && name.ends_with(']')) name = name.substr(1, name.size() - 2);
  if (!is_ipv6(name) && !is_made_of_alphanumerics(name, "_.-"))
    refuse(given.origin, ": ", in_quotes(name),
           " is no address; write it like 10.0.0.2:7117 or [fd00::2]:7117");
  return join_address(name.empty() ? host : std::string(name), static_cast<int>(port));
}

DaemonOptions read_daemons(const Arguments& arguments, Key key) {
  DaemonOptions daemons{
      .key = std::move(key),
      .port = static_cast<int>(arguments.whole("--agent-port", 1, kMaxPort).value_or(kAgentPort)),
      .job_name = arguments.text("--job-name"),
      .purpose = purpose_of(arguments.command()),
      .is_named = arguments.has("--job-name")};
  if (daemons.job_name.size() > kMaxNameBytes || !is_made_of_alphanumerics(daemons.job_name, "_.-"))
    refuse("--job-name must be up to ", kMaxNameBytes, " letters, digits, '_', '.' and '-', not ",
           in_quotes(daemons.job_name));
  if (!daemons.is_named) daemons.job_name = default_job_name(arguments.command(), daemons.purpose);
  if (const auto seconds = arguments.whole("--launcher-timeout", 1, kMaxLauncherTimeout))
    daemons.launcher_timeout = std::chrono::seconds(*seconds);
  return daemons;
}

}  // namespace roundel::launcher
