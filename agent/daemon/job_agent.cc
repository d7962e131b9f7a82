#include "agent/daemon/job_agent.h"

#include <sys/socket.h>

#include "agent/net/handshake.h"
#include "control/descriptors.h"
#include "control/own_executable.h"
#include "control/protocol.h"
#include "proto/agent.pb.h"

namespace roundel::agent {

JobAgent::JobAgent(EventLoop& loop, RpcClient& client, const std::string& gpus, Callbacks callbacks)
    : client_(client), callbacks_(std::move(callbacks)) {
  auto [ours, theirs] = make_socket_pair();
  const Fd errors = duplicate(STDERR_FILENO);
  Spawn spawn{.program = own_executable(),
              .arguments = {"roundel", "agent"},
              .environment = own_environment(),
              .input = theirs.get(),
              .output = theirs.get(),
              .error = errors.get(),
              .dies_with_parent = false};
  if (!gpus.empty()) set_variable(spawn.environment, "CUDA_VISIBLE_DEVICES", gpus);
  child_.emplace(loop, spawn, [this](Exit /*exit*/) {
    hang_up();
    callbacks_.on_gone();
  });
  socket_ = std::move(ours);
  watch_.emplace(loop, socket_.get()).while_readable([this] { await_greeting(); });
}

void JobAgent::await_greeting() {
  const Receipt receipt = receive_exactly(socket_.get(), greeting_, kAgentMarker.size());
  if (receipt == Receipt::kPartial) return;
  watch_.reset();
  if (greeting_ != kAgentMarker) return hang_up();
  auto streams = client_.call(duplicate(socket_.get()), {kControlMethod, kOutputMethod});
  control_ = std::move(streams[0]);
  output_ = std::move(streams[1]);
  control_->receive(callbacks_.on_message, [this] { hang_up(); });
  output_->receive(callbacks_.on_output, [] {});
  callbacks_.on_ready();
}

void JobAgent::send(std::string command) {
  if (control_) control_->send(std::move(command));
}

void JobAgent::acknowledge_output(uint32_t chunks) {
  wire::OutputAck ack;
  ack.set_chunks(chunks);
  if (output_) output_->send(ack.SerializeAsString());
}

void JobAgent::hang_up() {
  watch_.reset();
  ::shutdown(socket_.get(), SHUT_RDWR);
  control_.reset();
  output_.reset();
}

}  // namespace roundel::agent
