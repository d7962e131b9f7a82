#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace roundel::launcher {

/// What the agents have said about where they can be reached, and what their peers' probes have shown.
/// Does no I/O.
class AddressBook {
 public:
  struct Entry {
    std::vector<std::string> addresses;  ///< Those that the most probes have confirmed come first.
    uint32_t port = 0;
    std::string machine;                            ///< Equal for hosts that share a kernel.
    std::map<std::string, std::string> interfaces;  ///< By address.
    std::vector<std::string> chosen_interfaces;     ///< Those that match --network-interfaces.
    uint32_t master_port = 0;                       ///< Free there, if one was asked for.
    std::string default_interface{};
    bool is_probed = false;

    /// That at which most peers have reached the host. Before any has tried, the default route is the best
    /// guess.
    [[nodiscard]] const std::string& best_interface() const;
  };

  explicit AddressBook(uint32_t hosts) : entries_(hosts), confirmations_(hosts) {}

  /// Makes room for one more host.
  void add() {
    entries_.emplace_back();
    confirmations_.emplace_back();
  }

  void enter(uint32_t host, Entry entry) {
    entries_.at(host) = std::move(entry);
    confirmations_[host].clear();
  }

  /// Some peer has reached the host at these addresses.
  void confirm(uint32_t host, const std::vector<std::string>& addresses);

  /// Whom the host should probe: its successor in the ring, and the first host, which has MASTER_ADDR.
  /// Hosts that share the successor's network stack are added, since they reach each other at any address.
  [[nodiscard]] std::vector<uint32_t> probe_targets(uint32_t host) const;

  [[nodiscard]] const Entry& operator[](uint32_t host) const { return entries_.at(host); }

 private:
  [[nodiscard]] bool are_twins(uint32_t a, uint32_t b) const;

  std::vector<Entry> entries_;
  std::vector<std::map<std::string, uint32_t>> confirmations_;
};

}  // namespace roundel::launcher
