#include "agent/workers/worker_listener.h"

#include "common/failure.h"
#include "control/secret.h"

namespace roundel::agent {
namespace {

constexpr size_t kMostLocalCallers = 1024;

Fd bind_for_workers(const std::string& name) {
  Fd socket = open_abstract_socket(name, ::bind);
  if (!socket) throw_errno("open the socket for workers");
  return socket;
}

}  // namespace

WorkerListener::WorkerListener(EventLoop& loop, OnArrival on_arrival)
    : loop_(loop),
      on_arrival_(std::move(on_arrival)),
      name_(concat("roundel-", random_hex(12))),
      callers_(kMostLocalCallers),
      acceptor_(
          loop, bind_for_workers(name_), [this] { return callers_.make_room(); },
          [this](Fd socket) { admit(std::move(socket)); }) {}

std::vector<std::string> WorkerListener::invite(uint32_t slot) {
  keys_[slot] = random_hex(16);
  return {concat("ROUNDEL_AGENT=", name_), concat("ROUNDEL_WORKER_KEY=", keys_[slot])};
}

void WorkerListener::refuse(Connection& connection, const std::string& reason, wire::Refusal kind) {
  wire::ToWorker message;
  *message.mutable_refusal() = std::move(kind);
  message.mutable_refusal()->set_reason(reason);
  connection.send(message.SerializeAsString());
  connection.close();
}

void WorkerListener::admit(Fd socket) {
  const bool own_user = user_at(socket.get()) == ::geteuid();
  const auto connection = std::make_shared<Connection>(loop_, std::move(socket));
  if (!own_user) {
    return refuse(*connection,
                  "this job belongs to another user. If sudo or su is in its command, put that before "
                  "roundel; if this process is meant to run on its own, set ROUNDEL_ALONE=1");
  }
  const uint64_t id = callers_.add(Caller{connection});
  connection->receive([this, id](const std::string& message) { check(id, message); },
                      [this, id] { callers_.erase(id); });
}

void WorkerListener::check(uint64_t id, const std::string& first_message) {
  const std::shared_ptr<Connection> connection = callers_.at(id).connection;
  callers_.erase(id);
  wire::FromWorker message;
  if (!message.ParseFromString(first_message) || !(message.has_rendezvous() || message.has_attach())) {
    return refuse(*connection, "the first message to an agent must be Rendezvous");
  }
  if (message.has_rendezvous() && message.rendezvous().protocol() != wire::WORKER_PROTOCOL_CURRENT) {
    return refuse(*connection,
                  concat("this program's libroundel speaks protocol ", message.rendezvous().protocol(),
                         ", but roundel " ROUNDEL_VERSION " speaks ", int{wire::WORKER_PROTOCOL_CURRENT},
                         "; use one release for both"));
  }
  for (const auto& [slot, key] : keys_) {
    if (same_secret(key, message.has_attach() ? message.attach().key() : message.rendezvous().key()))
      return on_arrival_(slot, message, connection);
  }
  refuse(*connection, "ROUNDEL_WORKER_KEY is not a key of this job; leave it as the launcher set it");
}

}  // namespace roundel::agent
