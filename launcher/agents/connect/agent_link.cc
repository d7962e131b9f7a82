#include "launcher/agents/connect/agent_link.h"

#include "common/concat.h"

namespace roundel::launcher {

void AgentLink::send(std::shared_ptr<const std::string> command) {
  if (is_open_) control_->send(std::move(command));
}

void AgentLink::acknowledge_output() {
  wire::OutputAck ack;
  ack.set_chunks(1);
  if (is_open_) output_->send(ack.SerializeAsString());
}

void AgentLink::take(std::vector<std::unique_ptr<Stream>> streams) {
  control_ = std::move(streams[0]);
  output_ = std::move(streams[1]);
  control_->receive(
      [this](const std::string& bytes) {
        wire::FromAgent message;
        if (!decode(bytes, message)) return;
        if (!message.has_batch()) return hear(message);
        for (const wire::FromAgent& each : message.batch().messages()) {
          if (is_open_) hear(each);
        }
      },
      [this] { lose(); });
  // The end of the other call counts, since that comes after its last message.
  output_->receive(
      [this](const std::string& bytes) {
        if (wire::OutputChunk chunk; !is_closing_ && decode(bytes, chunk)) callbacks_.on_output(chunk);
      },
      [] {});
}

void AgentLink::drop_streams() {
  is_open_ = false;
  control_.reset();
  output_.reset();
}

void AgentLink::lose() { callbacks_.on_lost(concat("lost the connection to the agent on ", host_)); }

template <class Message>
bool AgentLink::decode(const std::string& bytes, Message& message) {
  if (message.ParseFromString(bytes)) return true;
  callbacks_.on_lost(concat("the agent on ", host_, " sent a message that cannot be decoded"));
  return false;
}

}  // namespace roundel::launcher
