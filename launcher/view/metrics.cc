#include "launcher/view/metrics.h"

#include <dlfcn.h>

#include "common/concat.h"
#include "common/failure.h"
#include "control/own_executable.h"

namespace roundel::launcher {

Metrics::Metrics(const std::string& address) {
  const std::string own = own_executable();
  const std::string folder = own.substr(0, own.rfind('/') + 1);
  std::string path = folder + ROUNDEL_EXPOSER_INSTALLED;
  if (::access(path.c_str(), F_OK) != 0) path = folder + ROUNDEL_EXPOSER_BUILT;
  // It is never unloaded.
  if (void* module = ::dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL))
    calls_ = static_cast<const ExposerCalls*>(::dlsym(module, kExposerSymbol));
  if (calls_ == nullptr) {
    throw Failure(Failure::Kind::kUnsupported,
                  concat("--metrics-port needs a build with prometheus-cpp, and its libraries (in Debian, "
                         "libprometheus-cpp-pull1.0): ",
                         ::dlerror()));
  }
  exposer_ = calls_->open(address.c_str());
  if (exposer_ == nullptr) {
    throw Failure(Failure::Kind::kSystem,
                  concat("cannot serve metrics on ", address,
                         "; give --metrics-port a free port, and an address of this host"));
  }
}

}  // namespace roundel::launcher
