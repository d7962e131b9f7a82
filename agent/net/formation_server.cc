#include "agent/net/formation_server.h"

#include <sys/socket.h>

#include <cerrno>

namespace roundel::agent {

void FormationServer::publish(Generation generation, const std::string& command) {
  if (generation <= generation_) return;
  generation_ = generation;
  command_ = command;
  clients_.remove_if([&](const Client& client) { return client.generation < generation; });
  for (auto client = clients_.begin(); client != clients_.end(); ++client) {
    if (client->generation == generation) send_when_writable(client);
  }
}

void FormationServer::serve(Generation generation, Fd socket) {
  if (generation < generation_) return;
  const auto client = clients_.emplace(clients_.end());
  client->generation = generation;
  client->socket = std::move(socket);
  client->watch.emplace(loop_, client->socket.get());
  if (generation == generation_) send_when_writable(client);
}

void FormationServer::send_when_writable(std::list<Client>::iterator client) {
  client->watch.value().when_writable([this, client] {
    const ssize_t sent = ::send(client->socket.get(), command_.data() + client->sent,
                                command_.size() - client->sent, MSG_DONTWAIT | MSG_NOSIGNAL);
    const bool is_broken = sent < 0 && errno != EAGAIN && errno != EINTR;
    if (sent > 0) client->sent += sent;
    if (!is_broken && client->sent < command_.size()) return send_when_writable(client);
    clients_.erase(client);
  });
}

}  // namespace roundel::agent
