#include "launcher/fleet.h"

#include <algorithm>

#include "common/concat.h"
#include "proto/agent.pb.h"

namespace roundel::launcher {

Fleet::Fleet(EventLoop& loop, Console& console, const Options& options, Callbacks callbacks)
    : callbacks_(std::move(callbacks)), client_(loop) {
  // Every route first: a missing ssh should be found before any agent runs.
  std::vector<Route> routes;
  routes.reserve(options.hosts.size());
  for (const Host& host : options.hosts) routes.push_back(route_to(host.name, options.ssh));

  for (uint32_t host = 0; host < routes.size(); ++host) {
    AgentLink::Callbacks link_callbacks{
        .on_connected = [this, host] { callbacks_.on_connected(host); },
        .on_message = [this, host](const wire::FromAgent& message) { callbacks_.on_message(host, message); },
        .on_output = [this, host](const wire::OutputChunk& chunk) { show(host, chunk); },
        .on_lost =
            [this, host](const std::string& reason) {
              agents_[host].lost = true;
              callbacks_.on_lost(host, reason);
            },
    };
    Agent& agent = agents_.emplace_back(routes[host].host, console);
    agent.link.emplace(loop, client_, std::move(routes[host]), options.start_timeout,
                       std::move(link_callbacks));
  }
}

void Fleet::send(uint32_t host, std::string order) {
  agents_[host].link->send(std::make_shared<const std::string>(std::move(order)));
}

void Fleet::broadcast(std::string order) {
  const auto shared = std::make_shared<const std::string>(std::move(order));
  for (Agent& agent : agents_) agent.link->send(shared);
}

void Fleet::release(uint32_t host) {
  Agent& agent = agents_[host];
  if (std::exchange(agent.released, true)) return;
  agent.output.flush();
  agent.link->close([this] {
    if (++gone_ == size()) callbacks_.on_all_gone();
  });
}

void Fleet::release_all() {
  for (uint32_t host = 0; host < size(); ++host) release(host);
}

std::string Fleet::last_words() const {
  std::string text;
  for (const Agent& agent : agents_) {
    if (!agent.lost) continue;
    std::string words = agent.link->last_words();
    std::erase(words, '\r');
    LineTagger tagger(concat("  ", agent.name, " | "));
    text += tagger.feed(words);
    text += tagger.flush();
  }
  return text;
}

void Fleet::show(uint32_t host, const wire::OutputChunk& chunk) {
  Agent& agent = agents_[host];
  if (chunk.last()) {
    release(host);
    return callbacks_.on_done(host);
  }
  agent.output.show(chunk.rank(), chunk.is_stderr(), chunk.data(),
                    [&agent] { agent.link->acknowledge_output(); });
}

}  // namespace roundel::launcher
