#pragma once

#include <cerrno>
#include <string>
#include <system_error>

namespace network {

inline void require(bool success, const char* task) {
  if (success) return;
  const int error = errno;
  throw std::system_error(error, std::generic_category(), std::string("cannot ") + task);
}

}  // namespace network
