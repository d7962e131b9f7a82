#include "launcher/fleet.h"

#include <utility>

#include "launcher/output/plain_lines.h"
#include "proto/agent.pb.h"

namespace roundel::launcher {

Fleet::Fleet(EventLoop& loop, const std::vector<Route>& routes, std::chrono::seconds start_timeout,
             Callbacks callbacks)
    : callbacks_(std::move(callbacks)), client_(loop), logins_(loop), size_(routes.size()) {
  for (uint32_t host = 0; host < routes.size(); ++host) {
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
    agents_.push_back({std::make_unique<AgentLink>(loop, client_, logins_, routes[host], start_timeout,
                                                   std::move(link_callbacks))});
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
  agent.link->close([this] {
    if (++gone_ == agents_.size()) callbacks_.on_all_gone();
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
  callbacks_.on_output(chunk, [this, host] { agents_[host].link->acknowledge_output(); });
}

}  // namespace roundel::launcher
