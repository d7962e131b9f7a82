#include "control/query_server.h"

#include <sys/socket.h>

#include "control/descriptors.h"

namespace roundel {
namespace {

constexpr size_t kMaxQueryBytes = 16384;
constexpr size_t kMaxClients = 64;

}  // namespace

QueryServer::QueryServer(EventLoop& loop, Fd bound, Protocol protocol)
    : loop_(loop),
      protocol_(std::move(protocol)),
      acceptor_(loop, std::move(bound), [this](Fd connection) { admit(std::move(connection)); }) {}

void QueryServer::admit(Fd connection) {
  if (!protocol_.admits(connection.get())) return;
  if (clients_.size() == kMaxClients) clients_.erase(clients_.begin());
  const uint64_t id = ++admitted_;
  clients_.try_emplace(id, loop_, std::move(connection)).first->second.watch.while_readable([this, id] {
    read(id);
  });
}

void QueryServer::read(uint64_t id) {
  Client& client = clients_.at(id);
  const bool is_open = read_some(client.socket.get(), client.bytes);
  if (client.bytes.size() > kMaxQueryBytes) return void(clients_.erase(id));
  const std::string_view end = protocol_.terminator;
  if (is_open && (end.empty() || client.bytes.find(end) == std::string::npos)) return;
  client.watch.pause();
  protocol_.on_query(std::string(client.bytes), [this, id](std::string answer) {
    if (!clients_.contains(id)) return;
    clients_.at(id).bytes = std::move(answer);
    write(id);
  });
}

void QueryServer::write(uint64_t id) {
  Client& client = clients_.at(id);
  const ssize_t sent = ::send(client.socket.get(), client.bytes.data(), client.bytes.size(), MSG_NOSIGNAL);
  if (sent > 0) client.bytes.erase(0, sent);
  if (client.bytes.empty() || (sent < 0 && errno != EAGAIN && errno != EINTR))
    return void(clients_.erase(id));
  client.watch.when_writable([this, id] { write(id); });
}

}  // namespace roundel
