#include <dlfcn.h>
#include <unistd.h>

#include <array>
#include <cstdint>
#include <cstdlib>

#include "common/ancestors.h"
#include "common/failure.h"
#include "common/parent_only_fd.h"
#include "runtime/adoption/broadcast.h"
#include "runtime/support/environment.h"

namespace roundel::runtime {
namespace {

// From the PMIx standard, whose layouts have been the same since version 2. No header is then needed to
// build.
constexpr uint16_t kPmixBool = 1;
constexpr uint16_t kPmixString = 3;
constexpr uint8_t kPmixGlobal = 3;

struct PmixProcess {
  std::array<char, 256> job{};
  uint32_t rank = 0;
};

struct PmixValue {
  uint16_t type = 0;
  union {
    std::array<uint64_t, 3> room;
    bool flag;
    char* text;
  } data{};
};

struct PmixInfo {
  std::array<char, 512> key{};
  uint32_t flags = 0;
  PmixValue value{};
};

/// The one that the launcher has loaded, which it may have brought along where no search would find it.
std::string find_launchers_pmix() {
  for (const pid_t ancestor : ancestors_of(::getpid())) {
    const std::string maps = process_file(ancestor, "maps");
    const size_t name = maps.find("/libpmix.so");
    if (name == std::string::npos) continue;
    const size_t path = maps.find('/', maps.rfind('\n', name) + 1);
    return maps.substr(path, maps.find('\n', name) - path);
  }
  return {};
}

// An MPI library that is using the same one shares its connection, since PMIx counts the calls of init.
void* load_pmix() {
  constexpr const char* kName = "libpmix.so.2";
  constexpr int kFlags = RTLD_NOW | RTLD_GLOBAL;
  if (const std::string named = variable("ROUNDEL_PMIX_LIBRARY"); !named.empty()) {
    if (void* library = ::dlopen(named.c_str(), kFlags)) return library;
    refuse("cannot load ROUNDEL_PMIX_LIBRARY: ", ::dlerror());
  }
  if (void* library = ::dlopen(kName, kFlags | RTLD_NOLOAD)) return library;
  if (const std::string path = find_launchers_pmix(); !path.empty()) {
    if (void* library = ::dlopen(path.c_str(), kFlags)) return library;
  }
  return ::dlopen(kName, kFlags);
}

void* pmix_library() {
  static void* const library = load_pmix();
  return library;
}

template <class... Arguments>
void call_pmix(const char* name, Arguments... arguments) {
  const auto function = reinterpret_cast<int (*)(Arguments...)>(::dlsym(pmix_library(), name));
  const int status = function == nullptr ? -1 : function(arguments...);
  if (status == 0) return;
  const auto describe = reinterpret_cast<const char* (*)(int)>(::dlsym(pmix_library(), "PMIx_Error_string"));
  throw Failure(Failure::Kind::kAborted, name, " has failed with ",
                describe != nullptr ? describe(status) : "?",
                ". If no other rank has failed, set ROUNDEL_PMIX_LIBRARY to the launcher's own libpmix.so");
}

// No sooner, since a later MPI_Init fails or hangs if this process has disconnected once.
void finalize_pmix_at_exit() {
  static const uint64_t depth = fork_depth();
  const auto finalize = [](int status, void* /*nothing*/) {
    try {
      if (status == 0 && depth == fork_depth()) call_pmix("PMIx_Finalize", nullptr, size_t{0});
    } catch (const Failure&) {
      return;  // The launcher says so.
    }
  };
  ::on_exit(finalize, nullptr);
}

}  // namespace

bool has_pmix() {
  return !variable("PMIX_NAMESPACE").empty() && variable("ROUNDEL_PMIX_LIBRARY") != "none" &&
         pmix_library() != nullptr;
}

std::string broadcast_by_pmix(int rank, const std::string& text) {
  static constexpr std::array<char, 512> kKey{"roundel.master"};
  PmixProcess process;
  call_pmix("PMIx_Init", &process, nullptr, size_t{0});
  if (rank == 0) {
    PmixValue value{.type = kPmixString, .data = {.text = const_cast<char*>(text.c_str())}};
    call_pmix("PMIx_Put", kPmixGlobal, kKey.data(), &value);
  }
  call_pmix("PMIx_Commit");
  const PmixInfo collect{.key = {"pmix.collect"}, .value = {.type = kPmixBool, .data = {.flag = true}}};
  call_pmix("PMIx_Fence", nullptr, size_t{0}, &collect, size_t{1});
  finalize_pmix_at_exit();
  process.rank = 0;
  PmixValue* value = nullptr;
  call_pmix("PMIx_Get", &process, kKey.data(), nullptr, size_t{0}, &value);
  if (value->type != kPmixString) throw Failure(Failure::Kind::kAborted, "PMIx_Get has given no text");
  std::string shared = value->data.text;
  std::free(value->data.text);
  std::free(value);
  return shared;
}

}  // namespace roundel::runtime
