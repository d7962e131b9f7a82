#include "launcher/cli/dry_run.h"

#include <algorithm>
#include <array>

namespace roundel::launcher {
namespace {

using Row = std::array<std::string, 5>;

std::string counted(size_t count, std::string_view noun) {
  return concat(count, ' ', noun, count == 1 ? "" : "s");
}

std::string describe_login(const Host& host, const SshOptions& ssh) {
  if (host.user.empty() && host.port == 0 && is_local(host.name)) return "local";
  const int port = host.port != 0 ? host.port : ssh.port;
  return concat("ssh ", port != 0 ? concat("-p ", port, ' ') : "", host.user, host.user.empty() ? "" : "@",
                host.name);
}

std::string align(const std::vector<Row>& rows) {
  std::array<size_t, std::tuple_size_v<Row>> widths{};
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const Row& row : rows) {
    for (size_t i = 0; i + 1 < row.size(); ++i)
      text.append(row[i]).append(widths[i] - row[i].size() + 2, ' ');
    text += concat(row.back(), '\n');
  }
  return text;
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
