#include "launcher/discovery/roster.h"

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <numeric>
#include <set>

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
  std::vector<Host> hosts = roster_.hosts();
  std::set<std::string> listed;
  for (const Host& host : hosts) listed.insert((known_[host.name] = host).name);
  for (const std::string& name : callbacks_.connected()) {
    if (!listed.contains(name)) hosts.push_back(known_.at(name));
  }
  if (hosts.size() > listed.size()) next_listing_.start(std::chrono::milliseconds(200), [this] { list(); });
  callbacks_.on_hosts(hosts);
}

}  // namespace roundel::launcher
