#include "agent/workers/front_door.h"

#include "common/concat.h"
#include "control/secret.h"
#include "proto/worker.pb.h"

namespace roundel::agent {
namespace {

// Beyond one for each slot.
constexpr size_t kSpareCallers = 64;

}  // namespace

FrontDoor::FrontDoor(EventLoop& loop, OnJoin on_join)
    : loop_(loop),
      on_join_(std::move(on_join)),
      name_(concat("roundel-", random_hex(12))),
      acceptor_(loop, bind_abstract_socket(name_), [this](Fd socket) { admit(std::move(socket)); }) {}

std::vector<std::string> FrontDoor::invite(uint32_t slot) {
  keys_[slot] = random_hex(16);
  return {concat("ROUNDEL_AGENT=", name_), concat("ROUNDEL_WORKER_KEY=", keys_[slot])};
}

void FrontDoor::refuse(Connection& connection, const std::string& reason, bool dismissed) {
  wire::ToWorker message;
  message.mutable_refusal()->set_reason(reason);
  message.mutable_refusal()->set_dismissed(dismissed);
  connection.send(message.SerializeAsString());
  connection.close();
}

void FrontDoor::admit(Fd socket) {
  const bool own_user = is_own_user(socket.get());
  const auto connection = std::make_shared<Connection>(loop_, std::move(socket));
  if (!own_user) return refuse(*connection, "this job belongs to another user");
  if (callers_.size() >= keys_.size() + kSpareCallers) callers_.erase(callers_.begin());
  const uint64_t id = next_id_++;
  callers_[id] = connection;
  connection->receive([this, id](const std::string& message) { check(id, message); },
                      [this, id] { callers_.erase(id); });
}

void FrontDoor::check(uint64_t id, const std::string& first_message) {
  const std::shared_ptr<Connection> connection = callers_.at(id);
  callers_.erase(id);
  wire::FromWorker message;
  if (!message.ParseFromString(first_message) || !message.has_join()) {
    return refuse(*connection, "the first message to an agent must be Join");
  }
  if (message.join().protocol() != wire::WORKER_PROTOCOL_CURRENT) {
    return refuse(*connection, concat("this program's libroundel speaks protocol ", message.join().protocol(),
                                      ", but roundel " ROUNDEL_VERSION " speaks ",
                                      int{wire::WORKER_PROTOCOL_CURRENT}, "; use one release for both"));
  }
  for (const auto& [slot, key] : keys_) {
    if (same_secret(key, message.join().key())) return on_join_(slot, message.join(), connection);
  }
  refuse(*connection, "ROUNDEL_WORKER_KEY is not a key of this job; leave it as the launcher set it");
}

}  // namespace roundel::agent
