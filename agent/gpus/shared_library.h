#pragma once

#include <dlfcn.h>

#include <string>

#include "common/failure.h"

namespace roundel::agent {

/// A library that is loaded at run time. It stays until the process ends, since a driver's threads may
/// outlive its shutdown.
class SharedLibrary {
 public:
  /// Throws Failure, with the loader's words.
  explicit SharedLibrary(const std::string& name) : name_(name), handle_(::dlopen(name.c_str(), RTLD_LAZY)) {
    if (handle_ == nullptr) throw Failure(Failure::Kind::kUnsupported, ::dlerror());
  }

  /// Null if the library lacks it.
  template <class Signature>
  [[nodiscard]] Signature* find(const char* symbol) const {
    return reinterpret_cast<Signature*>(::dlsym(handle_, symbol));
  }

  /// Throws Failure if the library lacks it.
  template <class Signature>
  [[nodiscard]] Signature* require(const char* symbol) const {
    if (Signature* function = find<Signature>(symbol)) return function;
    throw Failure(Failure::Kind::kUnsupported, name_, " has no ", symbol);
  }

 private:
  std::string name_;
  void* handle_;
};

}  // namespace roundel::agent
