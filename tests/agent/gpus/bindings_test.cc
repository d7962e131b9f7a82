#include "agent/gpus/bindings.h"

#include <numeric>

#include "proto/agent.pb.h"
#include "tests/agent/files.h"

namespace roundel::agent {
namespace {

using Numbers = std::vector<uint32_t>;

Numbers below(uint32_t count) {
  Numbers numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

/// Two sockets of 4 cores with 2 threads each. GPU 0 is on the second, GPUs 1 to 3 are on the first, and the
/// node of GPU 4 is unknown.
struct TwoSockets {
  TwoSockets() {
    sysfs.put("devices/system/node/has_cpu", "0-1\n");
    sysfs.put("devices/system/node/node0/cpulist", "0-3,8-11\n");
    sysfs.put("devices/system/node/node1/cpulist", "4-7,12-15\n");
    for (const uint32_t node : {1, 0, 0, 0}) inventory.add_gpus()->set_numa_node(node);
    inventory.add_gpus();
    for (const uint32_t gpu : below(5)) inventory.add_visible(gpu);
  }

  [[nodiscard]] Bindings bind(uint32_t workers, const Numbers& allowed = below(16)) const {
    return {inventory, below(workers), Numa(sysfs.root), allowed};
  }

  Files sysfs;
  wire::Inventory inventory;
};

Numbers cores(const Bindings& bindings, uint32_t slot) { return bindings.of(slot).value_or(Binding{}).cores; }

TEST_CASE_METHOD(TwoSockets, "sysfs tells the nodes and where a device is") {
  const Numa numa(sysfs.root);
  sysfs.put("bus/pci/devices/0000:3b:00.0/numa_node", "1\n");
  sysfs.put("bus/pci/devices/0000:5e:00.0/numa_node", "-1\n");
  CHECK(numa.node_of_device("0000:3b:00.0") == 1U);
  CHECK(!numa.node_of_device("0000:5e:00.0"));
  CHECK(!numa.node_of_device(""));
  CHECK(numa.has_several_nodes());
  sysfs.put("devices/system/node/has_cpu", "0\n");
  CHECK(!numa.has_several_nodes());
  sysfs.put("devices/system/node/node2/cpulist", "\n");
  CHECK(numa.cores_of(2).empty());
}

TEST_CASE_METHOD(TwoSockets, "a worker is bound to the node of the GPU that has its number") {
  CHECK(cores(bind(6), 0) == Numbers{4, 5, 6, 7, 12, 13, 14, 15});
  CHECK(cores(bind(6), 3) == Numbers{0, 1, 2, 3, 8, 9, 10, 11});
  CHECK(!bind(6).of(4));
  CHECK(!bind(6).of(5));
  inventory.set_visible(0, 1);
  inventory.set_visible(1, 0);
  CHECK(cores(bind(2), 0).front() == 0);
  inventory.set_order_unknown(true);
  CHECK(!bind(2).of(0));
}

TEST_CASE_METHOD(TwoSockets, "no worker is bound if that would leave a node's cores idle") {
  CHECK(!bind(1).of(0));
  inventory.mutable_gpus(0)->set_numa_node(0);
  CHECK(!bind(4).of(0));
  CHECK(bind(4).threads(0, 4) == 4);
}

TEST_CASE_METHOD(TwoSockets, "a binding stays within the allowed cores, and leaves each worker one") {
  const Bindings bindings = bind(4, {2, 3, 4, 5, 6});
  CHECK(cores(bindings, 0) == Numbers{4, 5, 6});
  CHECK(!bindings.of(1));
  CHECK(cores(bind(3, {2, 3, 4, 5, 6}), 1) == Numbers{2, 3});
  CHECK(!bind(1, {0, 1}).of(0));
  CHECK(!bind(1, {4, 5}).of(0));
}

TEST_CASE_METHOD(TwoSockets, "threads and rivals are counted on the worker's own node") {
  CHECK(bind(4).threads(0, 4) == 4);
  CHECK(bind(4).threads(1, 4) == 2);
  CHECK(bind(5).threads(4, 3) == 3);
  CHECK(bind(4).rivals(0, 4) == 1);
  CHECK(bind(4).rivals(1, 4) == 3);
  CHECK(bind(7).rivals(1, 7) == 5);
  CHECK(bind(7).rivals(6, 7) == 7);
}

}  // namespace
}  // namespace roundel::agent
