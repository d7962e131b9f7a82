#include "runtime/generation/context.h"

#include "collectives/wait/backoff.h"
#include "common/concat.h"
#include "runtime/support/environment.h"
#include "runtime/support/printable.h"

namespace roundel::runtime {
namespace {

constexpr uint64_t kDefaultFusionThreshold = uint64_t{128} << 20;

collectives::Backoff::Policy wait_policy_from_environment() {
  const std::string name = variable("ROUNDEL_WAIT_POLICY");
  if (name.empty() || name == "adaptive") return collectives::Backoff::Policy::kAdaptive;
  if (name != "passive")
    refuse("ROUNDEL_WAIT_POLICY is ", in_quotes(name), "; set it to adaptive or passive");
  return collectives::Backoff::Policy::kPassive;
}

Rounds::Settings settings_for_rounds(const Context::Settings& settings) {
  collectives::Backoff::set_policy(wait_policy_from_environment());
  return {.fusion_threshold = settings.fusion_threshold
                                  ? *settings.fusion_threshold
                                  : number_variable("HOROVOD_FUSION_THRESHOLD", kDefaultFusionThreshold),
          .fuse_groups_with_others = number_variable("HOROVOD_DISABLE_GROUP_FUSION", 0) == 0,
          .expects_timeline = !variable("HOROVOD_TIMELINE").empty()};
}

// Keeps a program's IDs apart from the runtime's own.
std::string program_key(const std::string& key) { return concat("program/", key); }

}  // namespace

Context::Context(const Settings& settings, std::unique_ptr<Agent> agent, Timeline& timeline)
    : is_alone_(settings.is_alone),
      round_settings_(settings_for_rounds(settings)),
      gpu_settings_(Gpu::settings_from_environment()),
      agent_(std::move(agent)),
      abort_state_(topology(),
                   {[this] { wind_down(); }, [this](const auto& departure) { agent_->leave(departure); }}),
      gpu_(*agent_, abort_state_, gpu_settings_, round_settings_.fusion_threshold, settings.is_elastic),
      timeline_(timeline),
      sets_(*agent_, abort_state_),
      groups_(*agent_, abort_state_, round_settings_) {
  round_settings_.crowded = topology().workers_on_machine() > usable_cores();
  round_settings_.timeline = &timeline_;
  round_settings_.gpu = &gpu_;
  transfers_ = std::make_shared<Transfers>(*agent_, abort_state_, gpu_, timeline_, round_settings_.crowded);
  try {
    agent_->start(abort_state_, [this] {
      Activity activity = sets_.observe();
      groups_.observe(activity);
      transfers_->observe(activity);
      activity.commit = newest_commit_.load(std::memory_order_relaxed);
      activity.steps_per_second = static_cast<float>(step_rate_.read());
      return activity;
    });
    if (!is_alone_) hand_over_timeline(settings.is_elastic);
    if (settings.is_elastic) {
      sets_.reopen(round_settings_, settings.sets);
    } else {
      sets_.open(round_settings_, settings.sets.at_init);
    }
  } catch (const std::exception&) {
    shut_down(settings.is_elastic && abort_state_.ended());
    throw;
  }
}

void Context::hand_over_timeline(bool is_elastic) {
  try {
    timeline_.set_is_writer(topology().rank() == 0, is_elastic && agent_->name_commit(0).counter > 1);
  } catch (const Failure&) {
    abort_state_.on_current_exception();
    throw;
  }
}

void Context::wind_down() {
  gpu_.wind_down();
  agent_->interrupt();
  sets_.wind_down();
  groups_.wind_down();
  transfers_->wind_down();
}

bool Context::leave_to_rejoin() {
  shut_down(true);
  return !gpu_.is_stuck();
}

void Context::shut_down(bool rejoins) {
  gpu_.drain();
  abort_state_.on_shutdown();
  sets_.stop();
  groups_.stop();
  transfers_->stop();
  gpu_.stop();
  agent_->stop(rejoins);
}

std::shared_ptr<collectives::shm::Heap> Context::heap() {
  try {
    if (!abort_state_.ended()) return agent_->open_heap();
  } catch (const collectives::Interrupted&) {
  }
  return nullptr;
}

void Context::abort(std::string_view reason) {
  abort_state_.on_fault(
      concat(topology().describe(topology().rank()), " aborted the job: ", printable(reason, 1000)));
}

void Context::publish_id(const std::string& key, std::string_view value) {
  if (abort_state_.ended()) throw abort_state_.failure_of(concat("publishing the ID ", in_quotes(key)));
  agent_->publish_id(program_key(key), value);
}

std::string Context::fetch_id(const std::string& key) {
  if (is_alone_)
    refuse("a worker that joins a running job can fetch the ID ", in_quotes(key),
           " only after the state's sync");
  try {
    return agent_->fetch_id(program_key(key));
  } catch (const collectives::Interrupted&) {
    throw abort_state_.failure_of(concat("fetching the ID ", in_quotes(key)));
  }
}

}  // namespace roundel::runtime
