#include "agent/net/job_network.h"

#include "agent/net/interface_choice.h"
#include "common/failure.h"

namespace roundel::agent {

Network network_of(const wire::Setup& setup) {
  return setup.network() == wire::Setup::ANY ? Network::kAny : Network::kLoopback;
}

PortRange ports_of(const wire::Setup& setup) {
  return {static_cast<uint16_t>(setup.first_port()), static_cast<uint16_t>(setup.last_port())};
}

void describe_network(const wire::Setup& setup, wire::Prepared& prepared) {
  const std::vector<std::string> wanted(setup.interfaces().begin(), setup.interfaces().end());
  const bool spans_machines = network_of(setup) == Network::kAny;
  std::vector<InterfaceAddress> addresses;
  if (spans_machines || !wanted.empty())
    addresses = choose_addresses(interface_addresses(), wanted, setup.name());
  if (!wanted.empty()) {
    for (const InterfaceAddress& entry : addresses) prepared.add_chosen_interfaces(entry.interface);
  }
  // With no network at all, the peers can only be on this machine.
  if (!spans_machines || addresses.empty()) addresses = {{"lo", "127.0.0.1"}};
  if (wanted.empty()) prepared.set_default_interface(default_interface());
  for (const auto& [interface, address] : addresses) {
    prepared.add_addresses(address);
    prepared.add_interfaces(interface);
  }
}

Fd bind_master_port(const wire::Setup& setup) {
  if (setup.master_port() == 0) return bind_free_port(network_of(setup), ports_of(setup));
  if (Fd socket = bind_port(network_of(setup), setup.master_port())) return socket;
  const std::string why = errno_text(errno);
  refuse("cannot use port ", setup.master_port(), " as MASTER_PORT on ", setup.name(), ": ", why,
         "; name another, or none for a free one");
}

}  // namespace roundel::agent
