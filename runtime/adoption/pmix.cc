#include <dlfcn.h>

#include <array>
#include <cstdint>
#include <cstdlib>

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

// An MPI library that has loaded the same one shares its connection, since PMIx counts the calls of init.
void* pmix_library() {
  static void* const library = [] {
    const std::string named = variable("ROUNDEL_PMIX_LIBRARY");
    void* loaded = ::dlopen(named.empty() ? "libpmix.so.2" : named.c_str(), RTLD_NOW | RTLD_GLOBAL);
    if (loaded == nullptr && !named.empty()) refuse("cannot load ROUNDEL_PMIX_LIBRARY: ", ::dlerror());
    return loaded;
  }();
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

bool has_pmix() { return !variable("PMIX_NAMESPACE").empty() && pmix_library() != nullptr; }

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
  if (rank == 0) return text;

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
