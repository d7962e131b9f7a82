#include "agent/daemon/job_session.h"

#include <algorithm>
#include <csignal>
#include <utility>

#include "common/failure.h"
#include "control/log.h"
#include "control/protocol.h"
#include "control/signals.h"

namespace roundel::agent {
namespace {

constexpr Duration kShortestTick{20};

}  // namespace

JobSession::JobSession(Surroundings around, uint64_t id, Caller& launcher, wire::Claim claim,
                       std::function<void(const Ending&)> on_over)
    : around_(around),
      id_(id),
      claim_(std::move(claim)),
      on_over_(std::move(on_over)),
      epoch_(claim_.epoch()),
      fetcher_(around.loop, std::bind_front(&JobSession::pass_on, this),
               [this](std::string message) {
                 if (launcher_ != nullptr) launcher_->send(std::move(message));
               }),
      output_(std::make_shared<OutputRelay>([this](uint32_t chunks) { agent_->acknowledge_output(chunks); })),
      next_tick_(around.loop),
      last_step_(around.loop) {
  const std::string gpus =
      around_.slots.take(id_, {claim_.job(), claim_.name(), claim_.slots(), claim_.gpu_slots()});
  try {
    agent_.emplace(
        around_.loop, around_.client, gpus,
        JobAgent::Callbacks{.on_ready = [this] { welcome(std::nullopt); },
                            .on_message = [this](const std::string& bytes) { relay(bytes); },
                            .on_output = [this](const std::string& bytes) { relay_output(bytes); },
                            .on_gone = [this] { last_step_.start(Duration(0), [this] { conclude(); }); }});
  } catch (const Failure&) {
    around_.slots.give_back(id_);
    throw;
  }
  attach(launcher);
  output_->connect([this](std::string chunk) { launcher_->send_output(std::move(chunk)); });
  tick();
}

bool JobSession::is_wanted_by(const wire::Claim& other) const {
  return other.launcher_timeout_ms() != 0 && claim_.launcher_timeout_ms() != 0 &&
         other.job() == claim_.job() && other.name() == claim_.name();
}

void JobSession::consider(Caller& launcher, const wire::Claim& other) {
  if (ending_.verdict) return launcher.reject("its last job is still ending", wire::Rejection::PASSING);
  const bool is_same_launcher = other.epoch() == epoch_;
  const std::string superseded = concat("another launcher has taken over ", claim_.job());
  if (other.epoch() < epoch_ && !(other.is_fresh() && is_away_)) {
    // A newer launcher that has no workers here may be about to find that it is the one too many.
    return journal_.has_members() ? launcher.reject(superseded, wire::Rejection::SUPERSEDED)
                                  : launcher.reject("another launcher has it", wire::Rejection::PASSING);
  }
  if (!is_ending_ && other.purpose() != claim_.purpose()) {
    return launcher.reject(
        concat(claim_.job(), " is on ", other.name(),
               " with another command or directory; use those to take it over, or another --job-name"),
        wire::Rejection::CONFLICT);
  }
  if (!is_away_ && !is_ending_ && !is_same_launcher && !other.insists()) {
    return launcher.reject(concat("the same job is running on ", other.name(),
                                  " already; to take it over, use --job-name ", claim_.job(),
                                  ", and for a second one, any other name. If its launcher has just "
                                  "vanished, try again after --host-timeout"),
                           wire::Rejection::CONFLICT);
  }
  if (launcher_ != nullptr && !is_same_launcher) launcher_->reject(superseded, wire::Rejection::SUPERSEDED);
  if (launcher_ != nullptr && is_same_launcher) launcher_->close();
  fetcher_.drop();
  wire::SessionSnapshot snapshot = journal_.describe();
  snapshot.set_epoch(epoch_);
  epoch_ = std::max(epoch_, other.epoch());
  claim_ = other;
  is_adopted_ = is_away_ = false;
  output_->set_away(true);
  attach(launcher);
  if (!is_ending_ && journal_.has_members()) return welcome(snapshot);
  is_replaced_ = true;
  end("has a new launcher, and nothing here for it to take over");
}

void JobSession::attach(Caller& launcher) {
  launcher_ = &launcher;
  silence_ = Duration(0);
  launcher.listen(
      {.on_command = [this](const wire::ToAgent& command, const std::string& bytes) { obey(command, bytes); },
       .on_acknowledged = [this](uint32_t chunks) { output_->acknowledged(chunks); },
       .on_gone = [this] { lose_launcher(); }});
}

void JobSession::welcome(const std::optional<wire::SessionSnapshot>& snapshot) {
  wire::FromAgent message;
  wire::Welcome& body = *message.mutable_welcome();
  if (snapshot) *body.mutable_snapshot() = *snapshot;
  if (launcher_ != nullptr) launcher_->send(message.SerializeAsString());
}

void JobSession::obey(const wire::ToAgent& command, const std::string& bytes) {
  silence_ = Duration(0);
  set_away(false);
  if (command.finish().has_verdict()) {
    ending_.verdict = command.finish().verdict();
    is_replaced_ = false;
  }
  if (command.has_farewell() && !is_adopted_ && !is_ending_) {
    launcher_->close();
    return lose_launcher();
  }
  if (command.has_farewell()) {
    ending_.was_released = true;
    is_replaced_ = false;
    return end("has left");
  }
  if (is_ending_) return;
  if (command.has_adopt()) return adopt(command.adopt());
  // What is meant for the job as the launcher knows it must not reach workers that it knows nothing of.
  if (!is_adopted_) return;
  epoch_ = std::max(epoch_, Generation::of(command).epoch);
  fetcher_.take(command, bytes);
}

void JobSession::pass_on(const wire::ToAgent& command, const std::string& bytes) {
  try {
    for (const wire::Start::Worker& worker : command.start().workers())
      around_.slots.grow(id_, worker.slot() + 1);
  } catch (const Failure& failure) {
    wire::FromAgent message;
    message.mutable_fault()->set_reason(failure.what());
    if (launcher_ != nullptr) launcher_->send(message.SerializeAsString());
    return;
  }
  if (command.has_setup()) output_->set_window(command.setup().output_window());
  journal_.note(command);
  if (around_.hooks.amend && (command.has_setup() || command.has_start())) {
    if (wire::ToAgent own = command; around_.hooks.amend(own)) return agent_->send(own.SerializeAsString());
  }
  agent_->send(bytes);
}

void JobSession::adopt(const wire::Adopt& adopt) {
  if (is_adopted_) return;
  if (!adopt.keeps()) {
    is_replaced_ = true;
    return end("goes on without the workers that it has here");
  }
  log(concat(claim_.job(), " has a new launcher"));
  epoch_ = std::max(epoch_, adopt.epoch());
  is_adopted_ = true;
  if (adopt.has_formation()) {
    wire::ToAgent command;
    *command.mutable_generation() = adopt.generation();
    *command.mutable_formation() = adopt.formation();
    journal_.note(command);
    agent_->send(command.SerializeAsString());
  }
  for (const wire::FromAgent& message : journal_.replay()) launcher_->send(message.SerializeAsString());
  output_->connect([this](std::string chunk) { launcher_->send_output(std::move(chunk)); });
}

void JobSession::relay(const std::string& bytes) {
  wire::FromAgent message;
  if (message.ParseFromString(bytes)) journal_.note(message);
  if (launcher_ != nullptr && is_adopted_) launcher_->send(bytes);
}

void JobSession::relay_output(const std::string& bytes) {
  wire::OutputChunk chunk;
  const bool is_shown = around_.hooks.show && chunk.ParseFromString(bytes) && !chunk.last();
  output_->take(bytes, is_shown);
  if (!is_shown) return;
  around_.hooks.show(chunk.rank(), chunk.is_stderr(), std::move(*chunk.mutable_data()),
                     [relay = std::weak_ptr(output_)] {
                       if (const auto same_job = relay.lock()) same_job->copied();
                     });
}

bool JobSession::can_wait_for_launcher() const {
  return claim_.launcher_timeout_ms() != 0 && journal_.has_members() && !ending_.verdict;
}

void JobSession::lose_launcher() {
  launcher_ = nullptr;
  output_->set_away(true);
  if (!can_wait_for_launcher()) return end("has lost its launcher");
  set_away(true);
}

void JobSession::set_away(bool is_away) {
  if (std::exchange(is_away_, is_away) == is_away || is_ending_) return;
  output_->set_away(is_away || !is_adopted_);
  log(is_away ? concat(claim_.job(), " has lost its launcher; its workers go on for up to ",
                       claim_.launcher_timeout_ms() / 1000, " s, until one takes over")
              : concat(claim_.job(), " hears its launcher again"));
}

void JobSession::tick() {
  const Duration interval = std::max(kShortestTick, Duration(claim_.heartbeat_ms()));
  next_tick_.start(interval, [this] { tick(); });
  const bool agent_speaks = is_adopted_ && journal_.is_set_up() && !is_ending_;
  if (launcher_ != nullptr && !agent_speaks) launcher_->send({});
  if (is_ending_ || !can_wait_for_launcher()) return;

  agent_->send({});
  silence_ += interval;
  if (silence_ > Duration(claim_.absence_ms())) set_away(true);
  if (is_away_ && silence_ > Duration(claim_.launcher_timeout_ms())) {
    ending_.timed_out = true;
    if (journal_.has_succeeded()) ending_.verdict.emplace();
    return end("has had no launcher for too long, which is --launcher-timeout");
  }
  if (const size_t lost = is_away_ || !is_adopted_ ? 0 : output_->take_loss();
      lost != 0 && !around_.hooks.show) {
    wire::FromAgent message;
    message.mutable_remark()->set_is_warning(true);
    message.mutable_remark()->set_text(concat(lost / 1024, " KiB of output on ", claim_.name(),
                                              " were dropped while no launcher was there"));
    launcher_->send(message.SerializeAsString());
  }
}

void JobSession::signal(int number) {
  // Nobody would hear the agent's request to stop. A drain can wait for the next launcher.
  const bool stops = !is_for_workers(number) && number != SIGTERM;
  if (stops && is_away_) return end(concat("is stopped by ", signal_name(number)));
  agent_->signal(number);
}

void JobSession::end(const std::string& why) {
  if (std::exchange(is_ending_, true)) return;
  if (!ending_.was_released) log(concat(claim_.job(), ' ', why));
  fetcher_.drop();
  agent_->hang_up();
}

void JobSession::conclude() {
  Ending ending = ending_;
  ending.was_set_up = journal_.is_set_up();
  if (is_replaced_) {
    ending.successor = launcher_;
  } else if (launcher_ != nullptr) {
    launcher_->close();
  }
  std::exchange(on_over_, nullptr)(ending);
}

}  // namespace roundel::agent
