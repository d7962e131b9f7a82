#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace roundel::agent {

/// This machine's NUMA nodes, as sysfs describes them.
class Numa {
 public:
  explicit Numa(std::string sysfs = "/sys") : sysfs_(std::move(sysfs)) {}

  /// Nodes without cores, such as a GPU's own memory, do not count.
  [[nodiscard]] bool has_several_nodes() const;

  /// None if the firmware does not say. The address is like 0000:3b:00.0.
  [[nodiscard]] std::optional<uint32_t> node_of_device(const std::string& pci_address) const;

  /// In ascending order.
  [[nodiscard]] std::vector<uint32_t> cores_of(uint32_t node) const;

 private:
  std::string sysfs_;
};

}  // namespace roundel::agent
