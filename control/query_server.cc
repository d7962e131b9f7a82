#include "control/query_server.h"

#include <sys/socket.h>

#include "control/descriptors.h"

namespace roundel {
namespace {

constexpr size_t kMaxQueryBytes = 16384;
constexpr size_t kMaxClients = 256;

}  // namespace

QueryServer::QueryServer(EventLoop& loop, Fd bound, Protocol protocol)
    : loop_(loop),
      protocol_(std::move(protocol)),
      clients_(kMaxClients),
      acceptor_(
          loop, std::move(bound), [this] { return clients_.make_room(); },
          [this](Fd connection) { admit(std::move(connection)); }) {}

void QueryServer::admit(Fd connection) {
  if (!protocol_.admits(connection.get())) return;
  const uint64_t id = clients_.add(loop_, std::move(connection));
  clients_.at(id).watch.while_readable([this, id] { read(id); });
}

void QueryServer::read(uint64_t id) {
  Client& client = clients_.at(id);
  const bool is_open = read_some(client.socket.get(), client.bytes);
  if (client.bytes.size() > kMaxQueryBytes) return clients_.erase(id);
  const std::string_view end = protocol_.terminator;
  if (is_open && (end.empty() || client.bytes.find(end) == std::string::npos)) return;
  client.watch.pause();
  client.has_asked = true;
  protocol_.on_query(std::string(client.bytes), client.socket.get(), [this, id](std::string answer) {
    if (!clients_.contains(id)) return;
    clients_.at(id).bytes = std::move(answer);
    write(id);
  });
}

void QueryServer::write(uint64_t id) {
  Client& client = clients_.at(id);
  const ssize_t sent = ::send(client.socket.get(), client.bytes.data(), client.bytes.size(), MSG_NOSIGNAL);
  if (sent > 0) client.bytes.erase(0, sent);
  if (client.bytes.empty() || (sent < 0 && errno != EAGAIN && errno != EINTR)) return clients_.erase(id);
  client.watch.when_writable([this, id] { write(id); });
}

}  // namespace roundel
