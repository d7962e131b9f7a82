#pragma once

#include <string>
#include <vector>

namespace stand_in {

struct Device {
  unsigned bus = 0;
  int status = 0;  ///< What asking for its handle returns.
  bool mig = false;
  unsigned long long uncorrectable_errors = 0;
  std::string uuid;
  std::string name;
  std::vector<Device> instances;
};

/// The host that a test has described, in the file of that host's name in the folder NVML_STAND_IN.
/// tests/system/harness/gpus.py writes it.
struct Machine {
  std::string init =
      "9";  ///< The status of nvmlInit, or "hang" or "crash". With no file, there is no driver.
  std::string driver;
  int cuda = 0;
  std::string nccl;  ///< The version, or "crash".
  std::vector<Device> devices;
};

[[nodiscard]] Machine read_machine();

/// Adds a line to the file of the same name with ".log" behind it.
void record(const std::string& event);

}  // namespace stand_in
