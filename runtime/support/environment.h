#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace roundel::runtime {

/// The value of an environment variable; empty if it is not set.
[[nodiscard]] std::string variable(const char* name);

/// The variable's value as a whole number, or `fallback` if it is empty. Throws Failure for any other text.
[[nodiscard]] uint64_t number_variable(const char* name, uint64_t fallback);

/// Unlike setenv, it frees nothing that another thread's getenv may be reading.
void set_variables(const std::map<std::string, std::string>& values);

/// How many cores this thread may run on.
[[nodiscard]] int usable_cores();

}  // namespace roundel::runtime
