#include "agent/host/numa.h"

#include <charconv>

#include "common/concat.h"
#include "control/child.h"
#include "control/descriptors.h"
#include "control/split.h"

namespace roundel::agent {
namespace {

std::optional<uint32_t> leading_index(std::string_view text) {
  uint32_t number = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), number).ec != std::errc()) return std::nullopt;
  return number;
}

/// The numbers of a file that holds a list like "0-15,32-47".
std::vector<uint32_t> read_list(const std::string& path) {
  std::vector<uint32_t> numbers;
  for (const std::string& range : split(read_file(path), ',')) {
    const std::optional<uint32_t> first = leading_index(range);
    const std::optional<uint32_t> last = leading_index(range.substr(range.find('-') + 1));
    if (!first || !last) continue;
    for (uint32_t number = *first; number <= *last && number < kMaxCores; ++number) numbers.push_back(number);
  }
  return numbers;
}

}  // namespace

bool Numa::has_several_nodes() const { return read_list(sysfs_ + "/devices/system/node/has_cpu").size() > 1; }

std::optional<uint32_t> Numa::node_of_device(const std::string& pci_address) const {
  return leading_index(read_file(concat(sysfs_, "/bus/pci/devices/", pci_address, "/numa_node")));
}

std::vector<uint32_t> Numa::cores_of(uint32_t node) const {
  return read_list(concat(sysfs_, "/devices/system/node/node", node, "/cpulist"));
}

}  // namespace roundel::agent
