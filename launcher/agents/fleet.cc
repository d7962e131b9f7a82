#include "launcher/agents/fleet.h"

#include <algorithm>
#include <utility>

#include "control/log.h"
#include "launcher/agents/connect/daemon_link.h"
#include "launcher/agents/connect/login_link.h"
#include "launcher/text/plain_lines.h"

namespace roundel::launcher {
namespace {

constexpr Duration kReminderInterval{2'000};

}  // namespace

Fleet::Fleet(EventLoop& loop, const HostTable& hosts, const Commands& commands, Callbacks callbacks)
    : loop_(loop), hosts_(hosts), commands_(commands), callbacks_(std::move(callbacks)) {
  while (size_ < hosts.all().size()) connect(size_);
  beat();
}

// A command with no body is a heartbeat.
void Fleet::beat() {
  broadcast({});
  next_beat_.start(commands_.timing().heartbeat, [this] { beat(); });
}

void Fleet::connect(uint32_t host) {
  const Route& route = hosts_.route(host);
  const std::chrono::seconds timeout = hosts_.options().start_timeout;
  AgentLink::Callbacks link_callbacks{
      .on_connected = [this, host] { callbacks_.on_connected(host); },
      .on_message = [this, host](const wire::FromAgent& message) { callbacks_.on_message(host, message); },
      .on_output = [this, host](wire::OutputChunk& chunk) { hear_output(host, chunk); },
      .on_lost =
          [this, host](const std::string& reason) {
            if (host >= size_) return;
            agents_[host].lost = true;
            callbacks_.on_lost(host, reason);
          },
  };
  size_ = std::max(size_, host + 1);
  agents_.resize(std::max<size_t>(agents_.size(), size_));
  std::shared_ptr<AgentLink> link;
  if (route.kind == Route::Kind::kDaemon) {
    link = std::make_shared<DaemonLink>(
        loop_, client_, [this, host] { return hosts_.route(host); }, timeout,
        [this, host] { return commands_.claim(host); }, std::move(link_callbacks));
  } else {
    link = std::make_shared<LoginLink>(loop_, client_, logins_, route, timeout,
                                       hosts_.options().ssh.awaits_hosts, std::move(link_callbacks));
  }
  if (!next_reminder_.pending()) next_reminder_.start(kReminderInterval, [this] { say_who_is_awaited(); });
  agents_[host] = {std::move(link), false, false};
  ++open_;
}

void Fleet::say_who_is_awaited() {
  constexpr size_t kMostNamed = 4;
  std::string reminder;
  size_t count = 0;
  for (const Agent& agent : agents_) {
    const std::string hindrance = agent.link ? agent.link->hindrance() : "";
    if (!hindrance.empty() && ++count <= kMostNamed)
      reminder += concat(count == 1 ? "waiting for " : ", ", agent.link->host(), " (", hindrance, ')');
  }
  if (count > kMostNamed) reminder += concat(" and ", count - kMostNamed, " more");
  if (std::exchange(last_reminder_, reminder) != reminder && count != 0) log(reminder, LogLevel::kWarning);
  if (count != 0) next_reminder_.start(kReminderInterval, [this] { say_who_is_awaited(); });
}

bool Fleet::is_connected(uint32_t host) const {
  return host < size_ && agents_[host].link && agents_[host].link->is_open();
}

std::vector<std::string> Fleet::connected_hosts() const {
  std::vector<std::string> names;
  for (uint32_t host = 0; host < size_; ++host) {
    if (is_connected(host)) names.push_back(hosts_[host].name);
  }
  return names;
}

void Fleet::send(uint32_t host, std::string command) {
  send(host, std::make_shared<const std::string>(std::move(command)));
}

void Fleet::send(uint32_t host, std::shared_ptr<const std::string> command) {
  if (agents_[host].link) agents_[host].link->send(std::move(command));
}

void Fleet::broadcast(std::string command) {
  const auto shared = std::make_shared<const std::string>(std::move(command));
  for (Agent& agent : agents_) {
    if (agent.link) agent.link->send(shared);
  }
}

void Fleet::release(uint32_t host) {
  Agent& agent = agents_[host];
  if (std::exchange(agent.released, true)) return;
  agent.link->close([this, host] {
    --open_;
    if (callbacks_.on_gone) callbacks_.on_gone(host);
    if (open_ == 0) callbacks_.on_all_gone();
  });
}

void Fleet::release_all() {
  for (uint32_t host = 0; host < size(); ++host) release(host);
}

void Fleet::keep_first(uint32_t hosts) {
  while (size_ > hosts) release(--size_);
}

std::vector<std::string> Fleet::last_words(uint32_t host) const {
  // Enough for ssh's warning about a changed host key.
  constexpr size_t kLines = 20;
  const Agent& agent = agents_[host];
  return last_plain_lines(agent.lost ? agent.link->last_words() : "", kLines);
}

void Fleet::hear_output(uint32_t host, wire::OutputChunk& chunk) {
  if (chunk.last()) {
    release(host);
    return callbacks_.on_done(host);
  }
  if (!callbacks_.on_output) return agents_[host].link->acknowledge_output();
  callbacks_.on_output(chunk, [link = std::weak_ptr(agents_[host].link)] {
    if (const auto same_agent = link.lock()) same_agent->acknowledge_output();
  });
}

}  // namespace roundel::launcher
