#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "launcher/agents/connect/route.h"
#include "launcher/hosts/address_book.h"
#include "launcher/hosts/core_shares.h"
#include "launcher/membership/events.h"
#include "proto/agent.pb.h"

namespace roundel::launcher {

/// What the launcher knows of each host: its name and slots, the route to it, and the addresses and cores
/// that its agent has reported. The rest of the launcher names a host by its index here, which never changes.
class HostTable {
 public:
  /// Plans the routes, which may start threads and throw Failure. Keeps the reference.
  HostTable(std::vector<Host> hosts, const ConnectOptions& options);

  [[nodiscard]] const std::vector<Host>& all() const { return hosts_; }
  [[nodiscard]] const Host& operator[](uint32_t host) const { return hosts_[host]; }
  [[nodiscard]] const Route& route(uint32_t host) const { return routes_[host]; }
  [[nodiscard]] const ConnectOptions& options() const { return options_; }

  /// Whether the hosts may be different machines. If not, the job uses loopback alone and needs no probes.
  [[nodiscard]] bool spans_machines() const { return spans_machines_; }

  /// Takes the result of GpuSlotCount::settle(), which is the first so many hosts with their final slots.
  void settle(std::vector<Host> hosts);
  void set_slots(uint32_t host, uint32_t slots) { hosts_[host].slots = slots; }

  /// Adds or updates the hosts that discovery has found. One that cannot be used is left out with a warning,
  /// but if that leaves the table empty, it throws Failure.
  [[nodiscard]] event::Listed list(const std::vector<Host>& found);

  /// Records the addresses and cores from an agent's answer to Setup.
  void enter(uint32_t host, const wire::Prepared& prepared);

  [[nodiscard]] wire::Contact contact(uint32_t host) const;

  AddressBook addresses{0};
  CoreShares cores;

 private:
  void add(const std::vector<Host>& fresh);

  const ConnectOptions& options_;
  std::vector<Host> hosts_;
  std::vector<Route> routes_;
  bool spans_machines_ = false;
  // Only with discovery.
  std::map<std::string, uint32_t> indices_;  ///< By name.
  std::set<std::string> unusable_;
};

}  // namespace roundel::launcher
