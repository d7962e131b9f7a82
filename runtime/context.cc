#include "runtime/context.h"

#include "common/concat.h"
#include "runtime/environment.h"
#include "runtime/printable.h"

namespace roundel::runtime {
namespace {

constexpr uint64_t kDefaultFusionThreshold = uint64_t{128} << 20;

uint64_t fusion_threshold(const Context::Settings& settings) {
  if (settings.fusion_threshold) return *settings.fusion_threshold;
  return number_variable("HOROVOD_FUSION_THRESHOLD", kDefaultFusionThreshold);
}

// Keeps a program's IDs apart from the runtime's own.
std::string program_key(const std::string& key) { return concat("program/", key); }

}  // namespace

Context::Context(const Settings& settings)
    : round_settings_{fusion_threshold(settings)},
      agent_(join_job()),
      fate_(roster(),
            {[this] { wind_down(); },
             [this](Fate::Cause cause, const std::string& reason) { agent_->leave(cause, reason); }}) {
  round_settings_.crowded = roster().workers_on_machine() > usable_cores();
  try {
    agent_->start(fate_);
    auto rounds =
        std::make_unique<Rounds>(roster().world(), "world", *agent_, fate_.alarm(), round_settings_);
    const std::lock_guard lock(mutex_);
    world_ = std::make_shared<Engine>(std::move(rounds), fate_);
    if (fate_.ended()) world_->wind_down();
  } catch (const std::exception&) {
    fate_.on_current_exception();
    const Failure failure = fate_.failure_of("init");
    shut_down();
    throw Failure(failure);
  }
}

void Context::wind_down() {
  agent_->interrupt();
  const std::lock_guard lock(mutex_);
  if (world_) world_->wind_down();
}

void Context::shut_down() {
  fate_.on_shutdown();
  agent_->stop();
  if (world_) world_->stop();
}

const std::shared_ptr<Engine>& Context::engine(int process_set) const {
  if (process_set == 0) return world_;
  throw Failure(Failure::Kind::kInvalidArgument,
                concat("there is no process set ", process_set, "; 0 is the set of all ranks"));
}

void Context::abort(std::string_view reason) {
  fate_.on_fault(concat(roster().describe(roster().rank()), " aborted the job: ", printable(reason, 1000)));
}

void Context::publish_id(const std::string& key, std::string_view value) {
  if (fate_.ended()) throw fate_.failure_of(concat("publishing the ID ", quoted(key)));
  agent_->publish_id(program_key(key), value);
}

std::string Context::fetch_id(const std::string& key) {
  try {
    return agent_->fetch_id(program_key(key));
  } catch (const collectives::Interrupted&) {
    throw fate_.failure_of(concat("fetching the ID ", quoted(key)));
  }
}

}  // namespace roundel::runtime
