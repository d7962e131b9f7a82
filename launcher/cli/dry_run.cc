#include "launcher/cli/dry_run.h"

#include "launcher/cli/text/table.h"

namespace roundel::launcher {
namespace {

std::string describe_login(const Host& host, const SshOptions& ssh) {
  if (host.user.empty() && host.port == 0 && is_local(host.name)) return "local";
  const int port = host.port != 0 ? host.port : ssh.port;
  return concat("ssh ", port != 0 ? concat("-p ", port, ' ') : "", host.user, host.user.empty() ? "" : "@",
                host.name);
}

}  // namespace

std::string describe_ring(const Options& options) {
  std::vector<Row> rows{{"RANKS", "HOST", "WORKERS", "RACK", "LOGIN"}};
  uint32_t rank = 0;
  for (const Host& host : options.hosts) {
    rows.push_back({host.slots == 1 ? concat(rank) : concat(rank, '-', rank + host.slots - 1), host.name,
                    concat(host.slots), host.rack.empty() ? "-" : host.rack,
                    describe_login(host, options.ssh)});
    rank += host.slots;
  }
  return concat(counted(rank, "worker"), " on ", counted(options.hosts.size(), "host"), ", in ring order:\n",
                align(rows));
}

}  // namespace roundel::launcher
