#include "launcher/discovery/roster.h"

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "control/descriptors.h"
#include "control/node_options.h"

namespace roundel::launcher {

Roster::Roster() {
  while (latest_.nodes().empty()) {
    pollfd input{.fd = STDIN_FILENO, .events = POLLIN};
    ::poll(&input, 1, -1);
    if (!read()) refuse(kNodeRoleVariable, " is set, but no master has started this process; unset it");
  }
}

bool Roster::read() {
  const bool is_open = reader_.fill(STDIN_FILENO);
  while (const std::optional<Frame> frame = reader_.next()) {
    if (!latest_.ParseFromString(frame->body)) refuse("the master's roster cannot be read");
  }
  return is_open;
}

void Roster::tell_master_of_end() { (void)write_all(STDIN_FILENO, "."); }

std::vector<Host> Roster::hosts() const {
  std::vector<Host> hosts;
  for (const wire::Registration& node : latest_.nodes()) {
    hosts.push_back({.name = node.name(),
                     .slots = node.slots(),
                     .port = static_cast<int>(node.port()),
                     .gpu_slots = node.counts_gpus() ? kMaxSlots : 0,
                     .incarnation = node.instance(),
                     .needs_gpu = node.needs_gpu(),
                     .ranks = {node.ranks().begin(), node.ranks().end()},
                     .address = node.host()});
  }
  return hosts;
}

uint32_t Roster::least_workers(uint32_t count) const {
  std::vector<uint32_t> workers;
  for (const wire::Registration& node : latest_.nodes())
    workers.push_back(node.counts_gpus() && node.gpus() != 0 ? node.gpus() : node.slots());
  std::ranges::sort(workers);
  workers.resize(count, uint32_t{workers.front()});
  return std::accumulate(workers.begin(), workers.end(), 0U);
}

RosterWatch::RosterWatch(EventLoop& loop, Roster& roster, Callbacks callbacks)
    : roster_(roster), callbacks_(std::move(callbacks)), watch_(loop, STDIN_FILENO), next_listing_(loop) {
  watch_.while_readable([this] { roster_.read() ? list() : watch_.pause(); });
  next_listing_.start(Duration(0), [this] { list(); });
}

void RosterWatch::list() {
  constexpr Duration kTimeToLoseNode{200};
  const std::vector<std::string> names = callbacks_.connected();
  std::set<std::string> unregistered(names.begin(), names.end());
  const size_t most = roster_.latest().nodes(0).most_nodes();
  size_t room = most - std::min(names.size(), most);
  std::vector<Host> hosts;
  for (const Host& host : roster_.hosts()) {
    const bool is_connected = unregistered.erase(host.name) != 0;
    if (!is_connected && room == 0) continue;
    if (!is_connected) --room;
    hosts.push_back(known_[host.name] = host);
  }
  for (const std::string& name : unregistered) hosts.push_back(known_.at(name));
  if (!unregistered.empty()) next_listing_.start(kTimeToLoseNode, [this] { list(); });
  callbacks_.on_hosts(hosts);
}

}  // namespace roundel::launcher
