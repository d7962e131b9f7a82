#include "launcher/orders.h"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <memory>

#include "common/failure.h"
#include "control/child.h"
#include "control/secret.h"
#include "control/signals.h"
#include "launcher/worker_environment.h"
#include "proto/agent.pb.h"

namespace roundel::launcher {
namespace {

constexpr size_t kTokenBytes = 32;
// For a worker inside the runtime, between the news of a failure and SIGTERM.
constexpr Duration kReportTime{1'000};
// In chunks of up to 64 KiB, for each host.
constexpr uint32_t kOutputWindow = 16;

/// As the user's shell spells it: the target of a symbolic link or automount may differ between hosts.
std::string working_directory() {
  const std::unique_ptr<char, void (*)(void*)> path(::get_current_dir_name(), std::free);
  if (!path) throw_errno("read the working directory");
  return path.get();
}

void describe(wire::Contact& contact, uint32_t host, const std::string& name,
              const AddressBook::Entry& entry) {
  contact.set_host(host);
  contact.set_name(name);
  contact.mutable_addresses()->Add(entry.addresses.begin(), entry.addresses.end());
  contact.set_port(entry.port);
}

}  // namespace

Orders::Orders(const Options& options, const AddressBook& addresses)
    : options_(options),
      addresses_(addresses),
      places_(place_workers(options.hosts)),
      token_(random_bytes(kTokenBytes)),
      directory_(working_directory()),
      spans_machines_(options.hosts.size() > 1 &&
                      !std::all_of(options.hosts.begin(), options.hosts.end(),
                                   [](const Host& host) { return is_local(host.name); })) {}

std::string Orders::setup(uint32_t host) const {
  wire::ToAgent order;
  wire::Setup& setup = *order.mutable_setup();
  setup.set_protocol(wire::AGENT_PROTOCOL_CURRENT);
  setup.set_version(ROUNDEL_VERSION);
  setup.set_host(host);
  setup.set_name(options_.hosts[host].name);
  setup.set_token(token_);
  setup.set_directory(directory_);
  for (const std::string& word : options_.command) setup.add_command(word);
  for (std::string& variable : job_environment(own_environment(), !is_local(setup.name()))) {
    setup.add_environment(std::move(variable));
  }
  setup.set_network(spans_machines_ ? wire::Setup::ANY : wire::Setup::LOOPBACK);
  setup.set_accept_links(options_.hosts.size() > 1);
  setup.set_pick_master_port(host == 0);
  setup.set_heartbeat_ms(kHeartbeat.count());
  setup.set_silence_ms(kSilenceLimit.count());
  setup.set_grace_ms(kGracePeriod.count());
  setup.set_output_window(kOutputWindow);
  return order.SerializeAsString();
}

std::string Orders::probe(uint32_t host) const {
  wire::ToAgent order;
  for (const uint32_t target : addresses_.probe_targets(host)) {
    describe(*order.mutable_probe()->add_targets(), target, options_.hosts[target].name, addresses_[target]);
  }
  return order.SerializeAsString();
}

std::string Orders::start(uint32_t host, uint32_t master_port) const {
  const Master master{addresses_[0].addresses.at(0), master_port};
  wire::ToAgent order;
  for (const Place& place : places_[host]) {
    wire::Start::Worker& worker = *order.mutable_start()->add_workers();
    worker.set_slot(place.local_rank);
    worker.set_rank(place.rank);
    for (std::string& variable : worker_environment(place, options_.hosts[host].name, master)) {
      worker.add_environment(std::move(variable));
    }
  }
  return order.SerializeAsString();
}

std::string Orders::formation(const action::Form& form) const {
  std::map<std::string, uint32_t> workers_by_machine;
  for (const auto& [host, slots] : form.ring) workers_by_machine[addresses_[host].machine] += slots.size();
  wire::ToAgent order;
  form.generation.stamp(order);
  for (const auto& [host, slots] : form.ring) {
    wire::Formation::Member& member = *order.mutable_formation()->add_members();
    describe(*member.mutable_contact(), host, options_.hosts[host].name, addresses_[host]);
    member.mutable_slots()->Add(slots.begin(), slots.end());
    const std::string& machine = addresses_[host].machine;
    member.set_workers_on_machine(machine.empty() ? slots.size() : workers_by_machine[machine]);
  }
  return order.SerializeAsString();
}

std::string Orders::refuse(const action::Refuse& refuse) {
  wire::ToAgent order;
  order.mutable_refuse()->set_slot(refuse.worker.slot);
  order.mutable_refuse()->set_reason(refuse.reason);
  return order.SerializeAsString();
}

std::string Orders::abort(const action::Abort& abort) {
  wire::ToAgent order;
  abort.generation.stamp(order);
  order.mutable_abort()->set_rank(abort.rank);
  order.mutable_abort()->set_reason(abort.reason);
  order.mutable_abort()->set_orderly(abort.orderly);
  return order.SerializeAsString();
}

std::string Orders::stop(uint32_t host, const action::Stop& stop) {
  wire::ToAgent order;
  order.mutable_stop()->set_signal(signal_name(stop.signal));
  if (stop.after_report) order.mutable_stop()->set_report_ms(kReportTime.count());
  if (stop.awaited && stop.awaited->host == host) {
    (*order.mutable_stop()->mutable_delay_ms())[stop.awaited->slot] = kGracePeriod.count();
  }
  return order.SerializeAsString();
}

std::string Orders::id(Generation generation, const std::string& key, const std::string& value) {
  wire::ToAgent order;
  generation.stamp(order);
  order.mutable_id()->set_key(key);
  order.mutable_id()->set_value(value);
  return order.SerializeAsString();
}

std::string Orders::signal(int number) {
  wire::ToAgent order;
  order.mutable_signal()->set_name(signal_name(number));
  return order.SerializeAsString();
}

std::string Orders::finish() {
  wire::ToAgent order;
  order.mutable_finish();
  return order.SerializeAsString();
}

}  // namespace roundel::launcher
