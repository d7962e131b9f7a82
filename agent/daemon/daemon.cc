#include "agent/daemon/daemon.h"

#include <algorithm>
#include <cmath>

#include "agent/host/cores.h"
#include "agent/launcher_link.h"
#include "common/failure.h"
#include "control/descriptors.h"
#include "control/log.h"
#include "control/protocol.h"
#include "control/signals.h"
#include "control/split.h"

namespace roundel::agent {
namespace {

constexpr uint32_t kGpuQueryMs = 30'000;

/// As entries of CUDA_VISIBLE_DEVICES. If we have that variable ourselves, its entries also cover MIG
/// instances.
std::vector<std::string> name_gpus(const wire::Inventory& inventory) {
  std::vector<std::string> names;
  if (const char* own = std::getenv("CUDA_VISIBLE_DEVICES")) {
    names = split(own, ',');
    names.resize(std::min<size_t>(names.size(), inventory.visible_size()));
    return names;
  }
  for (const uint32_t index : inventory.visible()) names.push_back(inventory.gpus(index).uuid());
  return names;
}

uint32_t count_cores() {
  double cores = kMaxCores;
  for (const CorePool& pool : core_pools(Cgroups())) cores = std::min(cores, pool.cores);
  return std::max(1.0, std::floor(cores));
}

}  // namespace

Daemon::Daemon(EventLoop& loop, Settings settings, Callbacks callbacks)
    : loop_(loop), settings_(std::move(settings)), callbacks_(std::move(callbacks)), client_(loop) {
  raise_descriptor_limit();
  wire::Setup count;
  count.set_inventory_only(true);
  count.set_inventory_ms(kGpuQueryMs);
  if (GpuQuery::is_needed(count)) {
    gpu_query_.emplace(loop, count, [this](const wire::Inventory& inventory) { listen(inventory); });
  } else {
    loop.post([this] { listen({}); });
  }
}

void Daemon::listen(const wire::Inventory& inventory) {
  if (!inventory.fault().empty()) {
    log(concat("cannot count this host's GPUs, so jobs do not get their own: ", inventory.fault()),
        LogLevel::kWarning);
  }
  std::vector<std::string> gpus = name_gpus(inventory);
  const uint32_t gpu_count = gpus.size();
  const uint32_t total = settings_.slots != 0 ? settings_.slots : gpus.empty() ? count_cores() : gpu_count;
  if (!settings_.node_name.empty()) gpus.clear();
  slots_.emplace(total, settings_.slots != 0, std::move(gpus));
  for (const std::string& address : settings_.addresses) {
    try {
      server_.emplace(loop_, address, settings_.key, std::bind_front(&Daemon::accept, this));
    } catch (const Failure&) {
      if (&address == &settings_.addresses.back()) throw;
      continue;
    }
    return callbacks_.on_listening({address, server_->port(), total, gpu_count});
  }
}

void Daemon::accept(std::string_view method, std::unique_ptr<Stream> stream) {
  if (method == kRegisterMethod && callbacks_.on_registration)
    return callbacks_.on_registration(std::move(stream));
  if (method != kControlMethod && method != kOutputMethod) return;
  const std::string id = stream->caller();
  const auto [entry, is_new] = callers_.try_emplace(
      id, loop_, [this, id](const wire::Claim& claim) { consider(callers_.at(id), claim); },
      [this, id] { callers_.erase(std::string(id)); });
  entry->second.attach(method, std::move(stream));
}

void Daemon::consider(Caller& caller, const wire::Claim& claim) {
  if (claim.protocol() != wire::AGENT_PROTOCOL_CURRENT)
    return caller.reject(describe_mismatch(claim.name(), claim.protocol(), claim.version()),
                         wire::Rejection::FINAL);
  const auto not_now = [&](std::string_view why) {
    caller.reject(concat("the agent there ", why), wire::Rejection::PASSING);
  };
  const std::string& node = settings_.node_name;
  if (!node.empty() && claim.name() != node) return not_now(concat("is that of ", node));
  for (auto& [id, session] : sessions_) {
    if (session.is_wanted_by(claim)) return session.consider(caller, claim);
  }
  if (is_stopping_) return not_now("is shutting down");
  if (!node.empty() && !is_idle()) return not_now("has a job");
  try {
    const uint64_t id = ++jobs_;
    sessions_.try_emplace(id, JobSession::Surroundings{loop_, client_, *slots_, settings_.hooks}, id, caller,
                          claim, [this, id](const JobSession::Ending& ending) { retire(id, ending); });
  } catch (const Failure& failure) {
    log(concat("refused ", claim.job(), ": ", failure.what()));
    return caller.reject(failure.what(), wire::Rejection::FINAL);
  }
  log(concat(claim.job(), " has come"));
  callbacks_.on_job();
}

void Daemon::retire(uint64_t id, const JobSession::Ending& ending) {
  const wire::Claim claim = sessions_.at(id).claim();
  sessions_.erase(id);
  if (ending.successor != nullptr) consider(*ending.successor, claim);
  if (ending.successor == nullptr) log(concat(claim.job(), " has gone"));
  callbacks_.on_job_over(ending);
}

void Daemon::end_jobs(const std::string& why) {
  for (auto& [id, session] : sessions_) session.end(why);
}

void Daemon::signal(int number) {
  const bool forces = is_stopping_ && is_from_keyboard(number);
  is_stopping_ = is_stopping_ || !is_for_workers(number);
  for (auto& [id, session] : sessions_) {
    if (forces) {
      session.end(concat("is stopped by ", signal_name(number)));
    } else {
      session.signal(number);
    }
  }
}

}  // namespace roundel::agent
