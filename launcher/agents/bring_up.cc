#include "launcher/agents/bring_up.h"

#include <algorithm>
#include <utility>

#include "control/log.h"

namespace roundel::launcher {

void BringUp::connected(uint32_t host) {
  if (hosts_[host].gpu_slots == 0) return set_up(host);
  fleet_.send(host, commands_.setup(host, Commands::Purpose::kCount));
}

void BringUp::hear(uint32_t host, const wire::FromAgent& message) {
  if (ready_.contains(host)) last_heard_ = host;
  if (message.has_inventory()) return counted(host, message.inventory());
  if (message.has_probed() && message.probed().diagnosis() == 0) return probed(host, message.probed());
  if (const wire::GpusListed& listed = message.gpus_listed(); message.has_gpus_listed()) {
    machines_.note_gpus(host, {{listed.uuids().begin(), listed.uuids().end()}, listed.may_share()});
    return follow_rulings();
  }
  if (!message.has_prepared()) return;
  hosts_.enter(host, message.prepared());
  prepared_.insert(host);
  for (const uint32_t each : machines_.enter(host, machine_entry(host)))
    fleet_.send(each, Commands::list_gpus());
  follow_rulings();
}

SharedMachines::Entry BringUp::machine_entry(uint32_t host) const {
  const AddressBook::Entry& known = hosts_.addresses[host];
  std::vector<std::string> addresses = known.addresses;
  std::ranges::sort(addresses);
  return {hosts_[host].name, hosts_[host].slots, known.machine, std::move(addresses)};
}

void BringUp::follow_rulings() {
  while (const std::optional<SharedMachines::Ruling> ruling = machines_.next_ruling()) {
    if (!ruling->warning.empty()) log(ruling->warning, LogLevel::kWarning);
    if (!ruling->refusal.empty()) {
      feed_(event::Fault{ruling->refusal, kUsageStatus, ruling->host});
      continue;
    }
    accepted_.insert(ruling->host);
    probe(ruling->host);
  }
}

void BringUp::counted(uint32_t host, const wire::Inventory& inventory) {
  const std::string name = hosts_[host].name;
  if (!inventory.fault().empty())
    return feed_(event::Fault{.reason = GpuSlotCount::explain(name, inventory.fault()), .host = host});
  const uint32_t gpus = inventory.visible_size();
  log(concat("visible GPUs on ", name, ": ", gpus));
  if (gpus == 0 && hosts_[host].needs_gpu) return feed_(event::Fault{GpuSlotCount::kNeedsGpu, kUsageStatus});
  if (const uint32_t slots = std::min(gpus, hosts_[host].gpu_slots)) hosts_.set_slots(host, slots);
  if (slot_count_) slot_count_->enter(host, gpus);
  if (slot_count_ && slot_count_->is_complete()) {
    try {
      hosts_.settle(slot_count_->settle());
    } catch (const Failure& failure) {
      return feed_(event::Fault{failure.what(), kUsageStatus});
    }
    if (const std::string warning = slot_count_->warning(); !warning.empty())
      log(warning, LogLevel::kWarning);
    fleet_.keep_first(hosts_.all().size());
    event::Settled settled;
    for (const Host& each : hosts_.all()) settled.slots.push_back(each.slots);
    feed_(settled);
  }
  set_up(host);
}

void BringUp::set_up(uint32_t host) {
  awaiting_setup_.push_back(host);
  // Pods wait until all are connected, so that a fault of one finds the others there to be told of it.
  const bool lacks_pods = hosts_.options().runs_on_nodes() && awaiting_setup_.size() < fleet_.size();
  if (slot_count_ && (!slot_count_->is_complete() || lacks_pods)) return;
  for (const uint32_t each : std::exchange(awaiting_setup_, {})) {
    if (each < fleet_.size()) fleet_.send(each, commands_.setup(each));
  }
}

void BringUp::probe(uint32_t host) {
  if (!hosts_.spans_machines() || (!is_static() && ready_.empty())) return admit(host);
  if (!is_static()) {
    const uint32_t sponsor = last_heard_.value_or(*ready_.begin());
    probing_[host] = {sponsor, 2};
    fleet_.send(host, commands_.probe({sponsor}));
    fleet_.send(sponsor, commands_.probe({host}));
  } else if (accepted_.size() == fleet_.size()) {
    for (const uint32_t each : accepted_) {
      probing_[each] = {};
      fleet_.send(each, commands_.probe(hosts_.addresses.probe_targets(each)));
    }
  }
}

void BringUp::probed(uint32_t prober, const wire::Probed& probed) {
  if (probed.targets().empty()) return;
  for (const wire::Contact& target : probed.targets()) {
    // An earlier launcher has asked, which had other numbers for the hosts.
    if (target.host() >= hosts_.all().size() || target.name() != hosts_[target.host()].name) return;
    check_guessed_interface(prober, target);
    hosts_.addresses.confirm(target.host(), {target.addresses().begin(), target.addresses().end()});
    for (const std::string& address : target.addresses())
      log(concat(hosts_[prober].name, " reaches ", target.name(), " at ", address));
  }
  const uint32_t target = probed.targets(0).host();
  const auto [host, peer] = ready_.contains(prober) ? std::pair(target, prober) : std::pair(prober, target);
  const auto probes = probing_.find(host);
  if (probes == probing_.end() || probes->second.sponsor.value_or(peer) != peer) return;
  if (!probed.error().empty()) return feed_(event::HostLost{host, probed.error()});
  if (--probes->second.answers_left == 0) admit(host);
}

void BringUp::admit(uint32_t host) {
  probing_.erase(host);
  ready_.insert(host);
  feed_(event::HostReady{host, hosts_[host].slots});
}

void BringUp::adopt(uint32_t host, const wire::Prepared& prepared, const std::string& address) {
  hosts_.enter(host, prepared);
  machines_.adopt(host, machine_entry(host));
  accepted_.insert(host);
  hosts_.addresses.confirm(host, {address});
  prepared_.insert(host);
  ready_.insert(host);
}

void BringUp::forget(uint32_t host) {
  prepared_.erase(host);
  machines_.forget(host);
  accepted_.erase(host);
  probing_.erase(host);
  ready_.erase(host);
  if (last_heard_ == host) last_heard_.reset();
  for (const auto& [other, probes] : probing_) {
    if (probes.sponsor == host) orphans_.push_back(other);
  }
  // Those that have waited for it go on later, since Membership is in the middle of an event.
  retry_.start(Duration(0), [this] {
    for (const uint32_t orphan : std::exchange(orphans_, {})) {
      if (probing_.erase(orphan) != 0) probe(orphan);
    }
    follow_rulings();
  });
}

void BringUp::note_start(uint32_t host) {
  if (!hosts_.addresses[host].is_probed) guessed_interfaces_[host] = hosts_.addresses[host].best_interface();
}

// NCCL reads its interface once for the life of a process.
void BringUp::check_guessed_interface(uint32_t prober, const wire::Contact& target) {
  if (target.addresses().empty()) return;
  const auto guess = guessed_interfaces_.extract(target.host());
  if (!guess) return;
  std::string reached;
  for (const auto& [address, interface] : hosts_.addresses[target.host()].interfaces) {
    if (std::ranges::count(target.addresses(), address) == 0) continue;
    if (interface == guess.mapped()) return;
    reached = interface;
  }
  log(concat(hosts_[prober].name, " reaches ", target.name(), " at ", reached, " but not at ", guess.mapped(),
             ", which NCCL is given in the workers that started there alone. If the job uses GPUs, start it "
             "with --network-interfaces"),
      LogLevel::kWarning);
}

}  // namespace roundel::launcher
