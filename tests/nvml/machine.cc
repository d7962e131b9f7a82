#include "machine.h"

#include <unistd.h>

#include <array>
#include <cstdlib>
#include <fstream>

namespace stand_in {
namespace {

std::string path(const char* suffix) {
  const char* folder = std::getenv("NVML_STAND_IN");
  std::array<char, 256> host{};
  if (folder == nullptr || ::gethostname(host.data(), host.size() - 1) != 0) return {};
  return std::string(folder) + '/' + host.data() + suffix;
}

}  // namespace

Machine read_machine() {
  Machine machine;
  std::ifstream file(path(""));
  for (std::string key; file >> key;) {
    if (key == "init") file >> machine.init;
    if (key == "driver") file >> machine.driver >> machine.cuda;
    if (key == "nccl") file >> machine.nccl;
    if (key == "errors") file >> machine.devices.back().uncorrectable_errors;
    if (key == "instance") file >> machine.devices.back().instances.emplace_back().uuid;
    if (key == "gpu") {
      Device& device = machine.devices.emplace_back();
      std::getline(file >> device.bus >> device.status >> device.mig >> device.uuid >> std::ws, device.name);
    }
  }
  return machine;
}

void record(const std::string& event) { std::ofstream(path(".log"), std::ios::app) << event << '\n'; }

}  // namespace stand_in
