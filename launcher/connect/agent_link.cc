#include "launcher/connect/agent_link.h"

#include "common/concat.h"
#include "control/protocol.h"
#include "proto/agent.pb.h"

namespace roundel::launcher {

AgentLink::AgentLink(EventLoop& loop, RpcClient& client, LoginQueue& logins, Route route,
                     std::chrono::seconds timeout, Callbacks callbacks)
    : client_(client),
      host_(route.host),
      callbacks_(std::move(callbacks)),
      login_(loop, logins, std::move(route), timeout,
             {.on_greeting = [this](Fd socket) { connect(std::move(socket)); },
              .on_failure = callbacks_.on_lost}) {}

void AgentLink::send(std::shared_ptr<const std::string> order) {
  if (control_) control_->send(std::move(order));
}

void AgentLink::acknowledge_output() {
  wire::OutputAck ack;
  ack.set_chunks(1);
  if (output_) output_->send(ack.SerializeAsString());
}

void AgentLink::close(Callback done) {
  login_.hang_up(std::move(done));
  control_.reset();
  output_.reset();
}

void AgentLink::connect(Fd socket) {
  auto streams = client_.call(std::move(socket), {kControlMethod, kOutputMethod});
  control_ = std::move(streams[0]);
  output_ = std::move(streams[1]);
  receive<wire::FromAgent>(*control_, callbacks_.on_message);
  receive<wire::OutputChunk>(*output_, callbacks_.on_output);
  callbacks_.on_connected();
}

template <class Message, class Receiver>
void AgentLink::receive(Stream& stream, const Receiver& on_message) {
  stream.receive(
      [this, &on_message](const std::string& bytes) {
        Message message;
        if (message.ParseFromString(bytes)) return on_message(message);
        callbacks_.on_lost(concat("the agent on ", host_, " sent a message that cannot be decoded"));
      },
      [this] { callbacks_.on_lost(concat("lost the connection to the agent on ", host_)); });
}

}  // namespace roundel::launcher
