#include "agent/gpus/visible_devices.h"

#include <catch2/catch.hpp>

#include "proto/agent.pb.h"

namespace roundel::agent {
namespace {

using Indices = std::vector<uint32_t>;

wire::Inventory four_gpus() {
  wire::Inventory inventory;
  for (const char* uuid : {"GPU-aa11", "GPU-aa22", "GPU-bb33", "GPU-cc44"}) {
    wire::Gpu& gpu = *inventory.add_gpus();
    gpu.set_name("H100");
    gpu.set_uuid(uuid);
  }
  return inventory;
}

wire::Inventory chosen(const DeviceVariables& variables, wire::Inventory inventory = four_gpus()) {
  choose_visible(variables, inventory);
  return inventory;
}

Indices visible(std::optional<std::string> list, wire::Inventory inventory = four_gpus()) {
  inventory = chosen({std::move(list)}, inventory);
  return {inventory.visible().begin(), inventory.visible().end()};
}

TEST_CASE("CUDA_VISIBLE_DEVICES shows all GPUs if unset, and none if empty") {
  CHECK(visible(std::nullopt) == Indices{0, 1, 2, 3});
  CHECK(visible("").empty());
  CHECK(visible("0", {}).empty());
}

TEST_CASE("indices choose GPUs and number them anew") {
  CHECK(visible("3,0,2") == Indices{3, 0, 2});
  CHECK(visible("1, +2 ,03,") == Indices{1, 2, 3});
  CHECK(visible("1gpu,2") == Indices{1, 2});
  CHECK(!chosen({"3,0,2"}).has_ignored_entry());
}

TEST_CASE("an invalid entry ends the list") {
  const std::string entry = GENERATE("-1", "4", "99999999999999999999", "x", "", "GPU-aa22");
  CHECK(visible("0,2," + entry + ",1") == Indices{0, 2});
  CHECK(chosen({"0,2," + entry + ",1"}).ignored_entry() == entry);
  CHECK(visible("NoDevFiles").empty());
}

TEST_CASE("a repeated GPU hides all") {
  CHECK(visible("0,1,0").empty());
  CHECK(visible("GPU-b,GPU-bb33").empty());
}

TEST_CASE("a UUID may be cut short while it fits one GPU") {
  CHECK(visible("GPU-cc44,GPU-b,GPU-aa2") == Indices{3, 2, 1});
  const std::string entry = GENERATE("GPU-aa", "GPU-", "GPU-dd", "GPU-cc445", "gpu-cc44", "0", "");
  CHECK(visible("GPU-b," + entry + ",GPU-c") == Indices{2});
}

TEST_CASE("a process gets one MIG instance, and then no other device") {
  wire::Inventory inventory = four_gpus();
  inventory.mutable_gpus(1)->set_mig(true);
  inventory.mutable_gpus(1)->add_instances("MIG-1a");
  inventory.mutable_gpus(1)->add_instances("MIG-1b");
  inventory.mutable_gpus(3)->set_mig(true);
  CHECK(visible(std::nullopt, inventory) == Indices{1});
  CHECK(visible("MIG-1b,MIG-1a", inventory) == Indices{1});
  CHECK(visible("MIG-GPU-aa22/3/0", inventory) == Indices{1});
  CHECK(visible("MIG-9", inventory).empty());
  CHECK(visible("0,3,2", inventory) == Indices{0, 2});
}

TEST_CASE("the order of GPUs that differ is known only by bus or by UUID") {
  wire::Inventory mixed = four_gpus();
  mixed.mutable_gpus(0)->set_name("T4");
  CHECK(!chosen({}).order_unknown());
  CHECK(chosen({}, mixed).order_unknown());
  CHECK(chosen({"1,2", "FASTEST_FIRST"}, mixed).order_unknown());
  CHECK(visible("1,2", mixed).size() == 2);
  CHECK(!chosen({"1,2", "PCI_BUS_ID"}, mixed).order_unknown());
  CHECK(!chosen({"GPU-b,GPU-aa1"}, mixed).order_unknown());
}

}  // namespace
}  // namespace roundel::agent
