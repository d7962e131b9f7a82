#include "agent/session.h"

#include "agent/checkup/checkup.h"
#include "agent/host_job.h"
#include "common/concat.h"
#include "common/failure.h"
#include "proto/agent.pb.h"

namespace roundel::agent {

Session::Session(EventLoop& loop, Callback on_over)
    : loop_(loop),
      on_over_(std::move(on_over)),
      next_beat_(loop),
      inventory_(std::make_unique<wire::Inventory>()) {
  next_beat_.start(heartbeat_, [this] { beat(); });
}

Session::~Session() = default;

std::string describe_mismatch(const std::string& host, uint32_t protocol, const std::string& version) {
  return concat(host, " has roundel " ROUNDEL_VERSION ", which cannot work with this launcher's ", version,
                " (protocol ", int{wire::AGENT_PROTOCOL_CURRENT}, " against ", protocol,
                "); install one release on every host");
}

void Session::attach(std::string_view method, std::unique_ptr<Stream> stream) {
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

void Session::interrupt(int signal) {
  if (is_for_workers(signal)) return job_ ? job_->pass_on(signal) : void();
  if (!job_) return end("has not set up a job");
  if (signal == SIGTERM && job_->is_dispensable()) {
    wire::FromAgent message;
    message.mutable_draining();
    return control_->send(message.SerializeAsString());
  }
  report_fault(concat("the agent on ", name_, " was told to stop by ", signal_name(signal)));
}

void Session::hear(const std::string& bytes) {
  silence_ = Duration(0);
  wire::ToAgent order;
  if (ending_) return;
  if (!order.ParseFromString(bytes)) return end("sent a message that cannot be decoded");
  reporting_faults([&] {
    if (job_) {
      job_->obey(order);
    } else if (checkup_) {
      if (order.has_link_test()) checkup_->test(order.link_test());
    } else if (order.has_setup()) {
      set_up(order.setup());
    } else if (order.has_finish()) {
      survey_.reset();
      output_->send(last_chunk().SerializeAsString());
    }
  });
}

void Session::reporting_faults(const Callback& work) {
  try {
    work();
  } catch (const Failure& failure) {
    const bool names_host = failure.kind() == Failure::Kind::kInvalidArgument;
    report_fault(names_host ? failure.what() : concat("the agent on ", name_, ": ", failure.what()));
  }
}

void Session::set_up(const wire::Setup& setup) {
  name_ = setup.name();
  if (setup.protocol() != wire::AGENT_PROTOCOL_CURRENT) {
    return report_fault(describe_mismatch(name_, setup.protocol(), setup.version()));
  }
  heartbeat_ = Duration(setup.heartbeat_ms());
  silence_limit_ = Duration(setup.silence_ms());
  next_beat_.start(heartbeat_, [this] { beat(); });
  if (survey_ || !Survey::is_needed(setup)) return answer(setup);
  survey_.emplace(loop_, setup, [this, setup](const wire::Inventory& inventory) {
    *inventory_ = inventory;
    if (!ending_) reporting_faults([&] { answer(setup); });
  });
}

void Session::answer(const wire::Setup& setup) {
  const auto to_launcher = [this](const wire::FromAgent& message) {
    control_->send(message.SerializeAsString());
  };
  if (setup.inventory_only()) {
    wire::FromAgent message;
    *message.mutable_inventory() = *inventory_;
    return to_launcher(message);
  }
  if (setup.check_only()) {
    checkup_ = std::make_unique<Checkup>(loop_, setup, *inventory_, to_launcher);
    return;
  }
  job_ = std::make_unique<HostJob>(
      loop_, setup, *inventory_, to_launcher,
      [this](const wire::OutputChunk& chunk) { output_->send(chunk.SerializeAsString()); });
}

void Session::report_fault(const std::string& reason) {
  wire::FromAgent message;
  message.mutable_fault()->set_reason(reason);
  control_->send(message.SerializeAsString());
}

void Session::beat() {
  silence_ += heartbeat_;
  if (silence_ > silence_limit_) return end("fell silent");
  if (control_) control_->send(wire::FromAgent().SerializeAsString());
  next_beat_.start(heartbeat_, [this] { beat(); });
}

void Session::end(std::string_view how) {
  if (std::exchange(ending_, true)) return;
  next_beat_.cancel();
  if (!job_) return on_over_();
  job_->abandon(concat(name_, " lost the launcher, which ", how), on_over_);
}

}  // namespace roundel::agent
