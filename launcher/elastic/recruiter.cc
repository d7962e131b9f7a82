#include "launcher/elastic/recruiter.h"

#include <algorithm>
#include <utility>

#include "common/concat.h"
#include "control/log.h"
#include "launcher/gpus/census.h"
#include "proto/agent.pb.h"

namespace roundel::launcher {

Recruiter::Recruiter(EventLoop& loop, Records records, std::function<void(const Event&)> feed)
    : job_(records), feed_(std::move(feed)), adoption_(loop), no_pods_(loop) {
  if (const std::string service = job_.options.daemons ? job_.options.daemons->service : "";
      !service.empty()) {
    constexpr Duration kTimeForNames{2'000};
    service_.emplace(loop, service, [this](const ServiceWatch::Pods& pods) { list_pods(pods); });
    no_pods_.start(kTimeForNames, [service] {
      log(concat("waiting for pods of the Service ", service,
                 ", which must be headless, publish addresses that are not ready, and have a port named "
                 "roundel"),
          LogLevel::kWarning);
    });
  }
  if (job_.options.elastic.discovery_script.empty()) return;
  discovery_.emplace(
      loop, job_.options,
      Discovery::Callbacks{[this](const std::vector<Host>& hosts) { list(hosts); },
                           [this](const std::string& reason) { feed_(event::Fault{.reason = reason}); }});
}

// A pod leaves by draining or by falling silent. DNS may be down or behind, so it only ever adds to those
// that we have.
void Recruiter::list_pods(ServiceWatch::Pods pods) {
  if (pods.empty()) return;
  no_pods_.cancel();
  for (const auto& [name, host] : indices_) {
    if (job_.fleet.is_connected(host)) pods.try_emplace(name);
  }
  const uint32_t slots = job_.options.elastic.slots_per_host;
  std::vector<Host> hosts;
  for (const auto& [name, addresses] : pods)
    hosts.push_back({.name = name, .slots = std::max(slots, 1U), .gpu_slots = slots == 0 ? kMaxSlots : 0});
  // So that train-10 comes after train-9.
  std::ranges::stable_sort(hosts, {}, [](const Host& host) { return host.name.size(); });
  list(hosts, pods);
}

void Recruiter::list(const std::vector<Host>& hosts, const ServiceWatch::Pods& incarnations) {
  std::vector<Host> fresh;
  for (const Host& host : hosts) {
    if (!indices_.contains(host.name) && !ignored_.contains(host.name)) fresh.push_back(host);
  }
  try {
    if (!fresh.empty()) add(fresh);
  } catch (const Failure& failure) {
    if (indices_.empty()) return feed_(event::Fault{.reason = failure.what()});
    for (const Host& host : fresh) ignored_.insert(host.name);
    log(concat("cannot use ", fresh[0].name, ": ", failure.what()), LogLevel::kWarning);
  }

  event::Listed listed;
  for (const Host& host : hosts) {
    const auto found = indices_.find(host.name);
    if (found == indices_.end()) continue;
    Host& known = job_.options.hosts[found->second];
    if (host.gpu_slots == 0) known.slots = host.slots;
    known.gpu_slots = host.gpu_slots;
    const auto incarnation = incarnations.find(host.name);
    listed.hosts.push_back({found->second, host.name, host.rack, known.slots,
                            incarnation == incarnations.end() ? "" : incarnation->second});
  }
  std::ranges::sort(listed.hosts, {}, &event::Listed::Entry::host);
  feed_(listed);
}

void Recruiter::add(const std::vector<Host>& fresh) {
  const std::vector<Route> routes = plan_routes(fresh, job_.options);
  const bool are_first = indices_.empty();
  for (size_t i = 0; i < fresh.size(); ++i) {
    if (!are_first && routes[i].may_be_elsewhere() && !job_.orders.spans_machines()) {
      ignored_.insert(fresh[i].name);
      log(concat("cannot use ", fresh[i].name,
                 ": the job began on loopback hosts alone, and listens nowhere else; list this machine by "
                 "its name"),
          LogLevel::kWarning);
      continue;
    }
    indices_[fresh[i].name] = job_.routes.size();
    job_.options.hosts.push_back(fresh[i]);
    job_.routes.push_back(routes[i]);
    job_.addresses.add();
  }
  if (are_first) job_.orders.place_again();
}

void Recruiter::heard(uint32_t host) {
  if (ready_.contains(host)) last_heard_ = host;
}

void Recruiter::connected(uint32_t host) {
  const bool counts = job_.options.hosts[host].gpu_slots != 0;
  job_.fleet.send(host, job_.orders.setup(host, counts ? Orders::Purpose::kCount : Orders::Purpose::kJob));
}

void Recruiter::counted(uint32_t host, const wire::Inventory& inventory) {
  Host& listed = job_.options.hosts[host];
  if (!inventory.fault().empty())
    return feed_(event::HostLost{host, Census::explain(listed.name, inventory.fault())});
  if (inventory.visible_size() != 0 && listed.gpu_slots != 0)
    listed.slots = std::min<uint32_t>(inventory.visible_size(), listed.gpu_slots);
  job_.fleet.send(host, job_.orders.setup(host));
}

void Recruiter::prepared(uint32_t host) { job_.orders.spans_machines() ? introduce(host) : admit(host); }

void Recruiter::introduce(uint32_t host) {
  if (ready_.empty()) return admit(host);
  const uint32_t sponsor = last_heard_.value_or(*ready_.begin());
  introductions_.insert_or_assign(host, Introduction{sponsor});
  job_.fleet.send(host, job_.orders.probe({sponsor}));
  job_.fleet.send(sponsor, job_.orders.probe({host}));
}

void Recruiter::probed(uint32_t host, const wire::Probed& probed) {
  if (probed.targets().empty()) return;
  const uint32_t target = probed.targets(0).host();
  const uint32_t newcomer = ready_.contains(host) ? target : host;
  const auto found = introductions_.find(newcomer);
  if (found == introductions_.end() || found->second.sponsor != (newcomer == host ? target : host)) return;
  if (!probed.error().empty()) return feed_(event::HostLost{newcomer, probed.error()});
  if (--found->second.answers_left != 0) return;
  introductions_.erase(found);
  admit(newcomer);
}

void Recruiter::admit(uint32_t host) {
  ready_.insert(host);
  feed_(event::HostReady{host, job_.options.hosts[host].slots});
}

void Recruiter::forget(uint32_t host) {
  ready_.erase(host);
  introductions_.erase(host);
  if (last_heard_ == host) last_heard_.reset();
  // They start over, and Membership is in the middle of an event.
  for (const auto& [newcomer, introduction] : introductions_) {
    if (introduction.sponsor == host) orphans_.push_back(newcomer);
  }
  if (orphans_.empty()) return;
  adoption_.start(Duration(0), [this] {
    for (const uint32_t orphan : std::exchange(orphans_, {})) {
      if (introductions_.erase(orphan) != 0) introduce(orphan);
    }
  });
}

}  // namespace roundel::launcher
