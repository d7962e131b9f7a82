#include "launcher/agents/host_table.h"

#include <algorithm>

#include "control/log.h"

namespace roundel::launcher {

HostTable::HostTable(std::vector<Host> hosts, const ConnectOptions& options)
    : options_(options), routes_(plan_routes(hosts, options)) {
  settle(std::move(hosts));
}

void HostTable::settle(std::vector<Host> hosts) {
  hosts_ = std::move(hosts);
  routes_.resize(hosts_.size());
  addresses = AddressBook(hosts_.size());
  spans_machines_ = routes_.size() > 1 && std::ranges::any_of(routes_, &Route::may_be_elsewhere);
}

event::Listed HostTable::list(const std::vector<Host>& found) {
  std::vector<Host> fresh;
  for (const Host& host : found) {
    if (!indices_.contains(host.name) && !unusable_.contains(host.name)) fresh.push_back(host);
  }
  try {
    if (!fresh.empty()) add(fresh);
  } catch (const Failure& failure) {
    if (hosts_.empty()) throw;
    for (const Host& host : fresh) unusable_.insert(host.name);
    log(concat("cannot use ", fresh[0].name, ": ", failure.what()), LogLevel::kWarning);
  }

  event::Listed listed;
  for (const Host& host : found) {
    const auto index = indices_.find(host.name);
    if (index == indices_.end()) continue;
    Host& known = hosts_[index->second];
    if (host.gpu_slots == 0) known.slots = host.slots;
    known.gpu_slots = host.gpu_slots;
    if (!host.address.empty()) routes_[index->second] = plan_routes({host}, options_).front();
    listed.hosts.push_back({index->second, host.name, host.rack, known.slots, host.incarnation});
  }
  std::ranges::sort(listed.hosts, {}, &event::Listed::Entry::host);
  return listed;
}

void HostTable::add(const std::vector<Host>& fresh) {
  const std::vector<Route> routes = plan_routes(fresh, options_);
  // A host that has a name of its own may be joined by other machines later.
  const auto is_named = [](const Route& route) {
    return route.may_be_elsewhere() || (route.kind != Route::Kind::kDaemon && !names_loopback(route.host));
  };
  if (hosts_.empty()) spans_machines_ = std::ranges::any_of(routes, is_named);
  for (size_t i = 0; i < fresh.size(); ++i) {
    if (routes[i].may_be_elsewhere() && !spans_machines_) {
      unusable_.insert(fresh[i].name);
      log(concat("cannot use ", fresh[i].name,
                 ": the job began on loopback hosts alone, and listens nowhere else; list this machine by "
                 "its name"),
          LogLevel::kWarning);
      continue;
    }
    indices_[fresh[i].name] = hosts_.size();
    hosts_.push_back(fresh[i]);
    routes_.push_back(routes[i]);
    addresses.add();
  }
}

void HostTable::enter(uint32_t host, const wire::Prepared& prepared) {
  const std::string& machine = prepared.machine().empty() ? hosts_[host].name : prepared.machine();
  for (const wire::Prepared::CorePool& pool : prepared.core_pools()) {
    const bool is_first_time = addresses[host].addresses.empty();
    if (is_first_time) cores.enter(host, hosts_[host].slots, machine + pool.id(), pool.cores());
  }
  AddressBook::Entry entry{
      .addresses = {prepared.addresses().begin(), prepared.addresses().end()},
      .port = prepared.port(),
      .machine = prepared.machine(),
      .chosen_interfaces = {prepared.chosen_interfaces().begin(), prepared.chosen_interfaces().end()},
      .master_port = prepared.master_port(),
      .default_interface = prepared.default_interface()};
  for (int i = 0; i < std::min(prepared.addresses_size(), prepared.interfaces_size()); ++i)
    entry.interfaces[prepared.addresses(i)] = prepared.interfaces(i);
  addresses.enter(host, std::move(entry));
}

wire::Contact HostTable::contact(uint32_t host) const {
  const AddressBook::Entry& entry = addresses[host];
  wire::Contact contact;
  contact.set_host(host);
  contact.set_name(hosts_[host].name);
  contact.mutable_addresses()->Add(entry.addresses.begin(), entry.addresses.end());
  contact.set_port(entry.port);
  return contact;
}

}  // namespace roundel::launcher
