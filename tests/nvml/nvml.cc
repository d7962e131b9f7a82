// The functions of NVML that an agent calls. Where the real library would return an error for a caller's
// mistake, or forgive it, this one records a breach and aborts.

#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "machine.h"

namespace {

using stand_in::Device;

constexpr int kNotSupported = 3;
constexpr int kNotFound = 6;
constexpr unsigned kVersionBytes = 80;
constexpr unsigned kNameBytes = 96;
constexpr unsigned kMigPlaces = 7;

struct PciInfo {
  std::array<char, 16> legacy_id;
  unsigned domain, bus, device, product, subsystem;
  std::array<char, 32> id;
};

struct Memory {
  unsigned long long total, free, used;
};

void require(bool holds, const char* rule) {
  if (holds) return;
  stand_in::record(std::string("breach: ") + rule);
  std::abort();
}

struct State {
  ~State() { require(inits == 0, "each init has its shutdown"); }
  const stand_in::Machine machine = stand_in::read_machine();
  int inits = 0;
} state;

const stand_in::Machine& machine() {
  require(state.inits > 0, "calls come between init and shutdown");
  return state.machine;
}

const Device& known(const Device* handle, bool may_be_instance = false) {
  bool found = false;
  for (const Device& device : machine().devices) {
    found = found || (&device == handle && device.status == 0);
    for (const Device& instance : device.instances) found = found || (may_be_instance && &instance == handle);
  }
  require(found, "a handle is one that was given out");
  return *handle;
}

template <class Value>
int give(Value* into, const Value& value) {
  require(into != nullptr, "no result goes to a null pointer");
  *into = value;
  return 0;
}

int give_text(char* into, unsigned length, unsigned needed, const std::string& text) {
  require(into != nullptr && length >= needed, "a buffer has room for the longest text");
  std::memset(into, '#', length);
  std::snprintf(into, length, "%s", text.c_str());
  return 0;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

int nvmlInit_v2() {
  const std::string& init = state.machine.init;
  std::puts("a library's chatter");
  std::fflush(stdout);
  if (init == "hang") stand_in::record("hang");
  while (init == "hang") ::pause();
  if (init == "crash") std::raise(SIGKILL);
  if (init != "0") return std::stoi(init);
  stand_in::record("init");
  ++state.inits;
  return 0;
}

int nvmlShutdown() {
  require(state.inits-- > 0, "each shutdown has its init");
  stand_in::record("shutdown");
  return 0;
}

const char* nvmlErrorString(int status) {
  switch (status) {
    case 9: return "Driver Not Loaded";
    case 15: return "GPU is lost";
    case 18: return "Driver/library version mismatch";
    default: return "Unknown Error";
  }
}

int nvmlSystemGetDriverVersion(char* text, unsigned length) {
  return give_text(text, length, kVersionBytes, machine().driver);
}

int nvmlSystemGetCudaDriverVersion_v2(int* version) { return give(version, machine().cuda); }

int nvmlDeviceGetCount_v2(unsigned* count) { return give<unsigned>(count, machine().devices.size()); }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, const Device** handle) {
  require(index < machine().devices.size(), "an index is below the count");
  const Device& device = machine().devices[index];
  return device.status != 0 ? device.status : give(handle, &device);
}

int nvmlDeviceGetName(const Device* handle, char* text, unsigned length) {
  return give_text(text, length, kNameBytes, known(handle).name);
}

int nvmlDeviceGetUUID(const Device* handle, char* text, unsigned length) {
  return give_text(text, length, kNameBytes, known(handle, true).uuid);
}

int nvmlDeviceGetPciInfo_v3(const Device* handle, PciInfo* into) {
  PciInfo info{.bus = known(handle).bus};
  std::snprintf(info.legacy_id.data(), info.legacy_id.size(), "0000:%02X:00.0", info.bus & 0xff);
  std::snprintf(info.id.data(), info.id.size(), "00000000:%02X:00.0", info.bus & 0xff);
  return give(into, info);
}

int nvmlDeviceGetMemoryInfo(const Device* handle, Memory* into) {
  return known(handle).mig ? kNotSupported : give(into, Memory{80ULL << 30, 79ULL << 30, 1ULL << 30});
}

int nvmlDeviceGetTotalEccErrors(const Device* handle, int type, int counter, unsigned long long* count) {
  require(type == 1 && counter == 0, "the errors that count are uncorrected, and volatile");
  return give(count, known(handle).uncorrectable_errors);
}

int nvmlDeviceGetMigMode(const Device* handle, unsigned* current, unsigned* pending) {
  return known(handle).mig ? give(current, 1U) + give(pending, 1U) : kNotSupported;
}

int nvmlDeviceGetMaxMigDeviceCount(const Device* handle, unsigned* count) {
  return give(count, known(handle).mig ? kMigPlaces : 0);
}

// The first place is empty, as after an instance was destroyed.
int nvmlDeviceGetMigDeviceHandleByIndex(const Device* handle, unsigned place, const Device** instance) {
  const std::vector<Device>& instances = known(handle).instances;
  require(place < kMigPlaces, "a place is below the most instances");
  return place == 0 || place > instances.size() ? kNotFound : give(instance, &instances[place - 1]);
}
}
#pragma GCC visibility pop
