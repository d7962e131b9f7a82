#pragma once

#include <roundel/roundel.h>

#include "common/failure.h"

namespace roundel::runtime::api {

[[nodiscard]] roundel_status status_of(const Failure& failure);

/// Each makes an error the thread's last, and returns its status.
roundel_status report(const Failure& failure) noexcept;
roundel_status report_current_exception() noexcept;

/// Runs the body of a C function, out of which nothing may be thrown.
template <class Body>
roundel_status guarded(Body body) {
  try {
    body();
    return ROUNDEL_OK;
  } catch (const std::exception&) {
    return report_current_exception();
  }
}

template <class T>
T& required(T* pointer, const char* name) {
  if (pointer == nullptr) refuse('\'', name, "' must not be NULL");
  return *pointer;
}

}  // namespace roundel::runtime::api
