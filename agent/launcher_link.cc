#include "agent/launcher_link.h"

#include "common/failure.h"
#include "proto/agent.pb.h"

namespace roundel::agent {

LauncherLink::LauncherLink(EventLoop& loop, Callback on_over)
    : loop_(loop),
      on_over_(std::move(on_over)),
      next_beat_(loop),
      fetcher_(loop, std::bind_front(&LauncherLink::obey, this),
               [this](std::string message) { control_->send(std::move(message)); }) {
  next_beat_.start(heartbeat_, [this] { beat(); });
}

std::string describe_mismatch(const std::string& host, uint32_t protocol, const std::string& version) {
  return concat(host, " has roundel " ROUNDEL_VERSION ", which cannot work with this launcher's ", version,
                " (protocol ", int{wire::AGENT_PROTOCOL_CURRENT}, " against ", protocol,
                "); install one release on every host");
}

void LauncherLink::attach(std::string_view method, std::unique_ptr<Stream> stream) {
  if (method == kControlMethod && !control_) {
    control_ = std::move(stream);
  } else if (method == kOutputMethod && !output_) {
    output_ = std::move(stream);
  } else {
    return;
  }
  if (!control_ || !output_) return;
  const Callback on_closed = [this] { end("closed its connection"); };
  control_->receive([this](const std::string& bytes) { hear(bytes); }, on_closed);
  output_->receive(
      [this](const std::string& bytes) {
        wire::OutputAck ack;
        if (job_ && ack.ParseFromString(bytes)) job_->acknowledge_output(ack.chunks());
      },
      on_closed);
}

void LauncherLink::interrupt(int signal) {
  // Slurm signals every process of a step, and the workers may need collectives to save their state.
  if (job_ && job_->has_adopted()) return;
  if (is_for_workers(signal)) return job_ ? job_->pass_on(signal) : void();
  if (!job_) return end("has not set up a job");
  if (signal == SIGTERM && job_->is_dispensable()) {
    wire::FromAgent message;
    message.mutable_draining();
    return batcher_.send(message);
  }
  report_fault(concat("the agent on ", name_, " was told to stop by ", signal_name(signal)));
}

void LauncherLink::hear(const std::string& bytes) {
  silence_ = Duration(0);
  wire::ToAgent command;
  if (ending_) return;
  if (!command.ParseFromString(bytes)) return end("sent a message that cannot be decoded");
  fetcher_.take(command, bytes);
}

void LauncherLink::obey(const wire::ToAgent& command, const std::string& bytes) {
  reporting_faults([&] {
    if (job_) {
      if (command.has_formation()) job_->share_formation(Generation::of(command), bytes);
      job_->obey(command);
    } else if (checkup_) {
      if (command.has_link_test()) checkup_->test(command.link_test());
    } else if (command.has_setup()) {
      set_up(command.setup());
    } else if (command.has_finish()) {
      gpu_query_.reset();
      output_->send(last_chunk().SerializeAsString());
    }
  });
}

void LauncherLink::reporting_faults(const Callback& work) {
  try {
    work();
  } catch (const Failure& failure) {
    const bool names_host = failure.kind() == Failure::Kind::kInvalidArgument;
    report_fault(names_host ? failure.what() : concat("the agent on ", name_, ": ", failure.what()));
  }
}

void LauncherLink::set_up(const wire::Setup& setup) {
  name_ = setup.name();
  if (setup.protocol() != wire::AGENT_PROTOCOL_CURRENT) {
    return report_fault(describe_mismatch(name_, setup.protocol(), setup.version()));
  }
  heartbeat_ = Duration(setup.heartbeat_ms());
  batcher_.set_delay(Duration(setup.batch_ms()));
  silence_limit_ = Duration(setup.silence_ms());
  next_beat_.start(heartbeat_, [this] { beat(); });
  if (gpu_query_ || !GpuQuery::is_needed(setup)) return answer(setup);
  gpu_query_.emplace(loop_, setup, [this, setup](const wire::Inventory& inventory) {
    inventory_ = inventory;
    if (!ending_) reporting_faults([&] { answer(setup); });
  });
}

void LauncherLink::answer(const wire::Setup& setup) {
  const auto to_launcher = [this](const wire::FromAgent& message) { batcher_.send(message); };
  if (setup.inventory_only()) {
    wire::FromAgent message;
    *message.mutable_inventory() = inventory_;
    return to_launcher(message);
  }
  if (setup.check_only()) {
    checkup_ = std::make_unique<Checkup>(loop_, setup, inventory_, to_launcher);
    return;
  }
  job_ = std::make_unique<HostJob>(
      loop_, setup, inventory_, to_launcher,
      [this](const wire::OutputChunk& chunk) { output_->send(chunk.SerializeAsString()); });
}

void LauncherLink::report_fault(const std::string& reason) {
  wire::FromAgent message;
  message.mutable_fault()->set_reason(reason);
  batcher_.send(message);
}

void LauncherLink::beat() {
  silence_ += heartbeat_;
  if (silence_ > silence_limit_) return end("fell silent");
  if (control_) control_->send(wire::FromAgent().SerializeAsString());
  next_beat_.start(heartbeat_, [this] { beat(); });
}

void LauncherLink::end(std::string_view how) {
  if (std::exchange(ending_, true)) return;
  next_beat_.cancel();
  fetcher_.drop();
  if (!job_) return on_over_();
  job_->abandon(concat(name_, " lost the launcher, which ", how), on_over_);
}

}  // namespace roundel::agent
