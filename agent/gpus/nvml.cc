#include "agent/gpus/nvml.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <optional>

#include "agent/gpus/shared_library.h"
#include "control/split.h"

namespace roundel::agent {
namespace {

constexpr const char* kLibrary = "libnvidia-ml.so.1";

// The little of NVML's binary interface that is needed, so that a build takes no toolkit.

enum Status : int {
  kSuccess = 0,
  kNoPermission = 4,
  kDriverNotLoaded = 9,
  kGpuIsLost = 15,
  kNoGpuFound = 28,
};

using Device = struct OpaqueDevice*;
using Text = std::array<char, 96>;  ///< The longest of names, UUIDs and versions.

struct PciPlace {
  std::array<char, 16> short_text;
  unsigned domain;
  unsigned bus;
  unsigned device;
  std::array<unsigned, 2> product;
  std::array<char, 32> text;
};

struct Memory {
  unsigned long long total;
  unsigned long long free;
  unsigned long long used;
};

/// One use of the library, from its init to its shutdown. Calls throw Failure.
class Nvml {
 public:
  explicit Nvml(SharedLibrary library) : library_(std::move(library)), init_(attempt("nvmlInit_v2")) {}
  Nvml(const Nvml&) = delete;
  Nvml& operator=(const Nvml&) = delete;
  ~Nvml() {
    if (auto* shut_down = library_.find<Status()>("nvmlShutdown"); shut_down && init_ == kSuccess)
      shut_down();
  }

  [[nodiscard]] Status init_status() const { return init_; }

  /// The types of the arguments must be exactly those of the function.
  template <class... Arguments>
  [[nodiscard]] Status attempt(const char* function, Arguments... arguments) const {
    return library_.require<Status(Arguments...)>(function)(arguments...);
  }

  template <class... Arguments>
  void call(const char* function, Arguments... arguments) const {
    check(function, attempt(function, arguments...));
  }

  /// For what some drivers and GPUs lack. Returns whether it worked.
  template <class... Arguments>
  [[nodiscard]] bool offers(const char* function, Arguments... arguments) const {
    auto* found = library_.find<Status(Arguments...)>(function);
    return found != nullptr && found(arguments...) == kSuccess;
  }

  template <class... Arguments>
  [[nodiscard]] std::string text(const char* function, Arguments... arguments) const {
    Text buffer{};
    call(function, arguments..., buffer.data(), unsigned{sizeof buffer});
    return {buffer.begin(), std::find(buffer.begin(), buffer.end(), '\0')};
  }

  void check(const char* function, Status status) const {
    if (status != kSuccess) throw Failure(Failure::Kind::kSystem, function, ": ", explain(status));
  }

  [[nodiscard]] std::string explain(Status status) const {
    return library_.require<const char*(Status)>("nvmlErrorString")(status);
  }

 private:
  SharedLibrary library_;
  Status init_;
};

/// As sysfs spells it.
std::string address_of(const PciPlace& place) {
  std::array<char, 32> text{};
  std::snprintf(text.data(), text.size(), "%04x:%02x:%02x.0", place.domain, place.bus, place.device);
  return text.data();
}

void describe_partitions(const Nvml& nvml, Device device, wire::Gpu& gpu) {
  unsigned mode = 0;
  unsigned next_mode = 0;
  if (!nvml.offers("nvmlDeviceGetMigMode", device, &mode, &next_mode) || mode == 0) return;
  gpu.set_mig(true);
  unsigned places = 0;
  nvml.call("nvmlDeviceGetMaxMigDeviceCount", device, &places);
  for (unsigned place = 0; place < places; ++place) {
    Device instance = nullptr;
    if (nvml.offers("nvmlDeviceGetMigDeviceHandleByIndex", device, place, &instance))
      gpu.add_instances(nvml.text("nvmlDeviceGetUUID", instance));
  }
}

wire::Gpu describe(const Nvml& nvml, Device device) {
  wire::Gpu gpu;
  gpu.set_name(nvml.text("nvmlDeviceGetName", device));
  gpu.set_uuid(nvml.text("nvmlDeviceGetUUID", device));
  if (PciPlace place{}; nvml.offers("nvmlDeviceGetPciInfo_v3", device, &place))
    gpu.set_pci_address(address_of(place));
  if (Memory memory{}; nvml.offers("nvmlDeviceGetMemoryInfo", device, &memory))
    gpu.set_memory_bytes(memory.total);
  constexpr int kUncorrected = 1;
  constexpr int kSinceDriverLoad = 0;
  if (unsigned long long errors = 0;
      nvml.offers("nvmlDeviceGetTotalEccErrors", device, kUncorrected, kSinceDriverLoad, &errors))
    gpu.set_uncorrectable_errors(errors);
  describe_partitions(nvml, device, gpu);
  return gpu;
}

std::vector<wire::Gpu> list_gpus(const Nvml& nvml, wire::Inventory& inventory) {
  unsigned count = 0;
  nvml.call("nvmlDeviceGetCount_v2", &count);
  std::vector<wire::Gpu> gpus;
  for (unsigned index = 0; index < count; ++index) {
    Device device = nullptr;
    const Status status = nvml.attempt("nvmlDeviceGetHandleByIndex_v2", index, &device);
    // A cgroup keeps this one from us, so CUDA does not number it either.
    if (status == kGpuIsLost) inventory.set_has_lost_gpu(true);
    if (status == kNoPermission || status == kGpuIsLost) continue;
    nvml.check("nvmlDeviceGetHandleByIndex_v2", status);
    gpus.push_back(describe(nvml, device));
  }
  // A domain may have more than four digits.
  std::ranges::stable_sort(
      gpus, {}, [](const wire::Gpu& gpu) { return std::pair(gpu.pci_address().size(), gpu.pci_address()); });
  return gpus;
}

void read_driver(const Nvml& nvml, wire::Inventory& inventory) {
  const Status status = nvml.init_status();
  // Images often have the library on machines that have no GPU, or that grant none.
  if (status == kDriverNotLoaded || status == kNoPermission || status == kNoGpuFound)
    return inventory.set_absence(nvml.explain(status));
  nvml.check("nvmlInit_v2", status);
  inventory.set_driver(nvml.text("nvmlSystemGetDriverVersion"));
  if (int cuda = 0; nvml.offers("nvmlSystemGetCudaDriverVersion_v2", &cuda)) inventory.set_driver_cuda(cuda);
  for (wire::Gpu& gpu : list_gpus(nvml, inventory)) *inventory.add_gpus() = std::move(gpu);
  if (inventory.has_lost_gpu()) nvml.check("nvmlDeviceGetHandleByIndex_v2", kGpuIsLost);
}

}  // namespace

bool may_have_nvml(std::string_view library_path) {
  for (const std::string& folder : split(library_path, ':')) {
    if (::access(concat(folder, '/', kLibrary).c_str(), F_OK) == 0) return true;
  }
  // The loader searches as usual, and reports an error only if it finds no such file.
  return ::dlopen(kLibrary, RTLD_LAZY | RTLD_NOLOAD) != nullptr || ::dlerror() == nullptr;
}

void ask_nvml(wire::Inventory& inventory) {
  std::optional<SharedLibrary> library;
  try {
    library.emplace(kLibrary);
    read_driver(Nvml(*library), inventory);
  } catch (const Failure& failure) {
    if (library) inventory.set_fault(concat("NVML failed in ", failure.what()));
  }
}

}  // namespace roundel::agent
