#include "tests/stand_in/breach.h"

#include <unistd.h>

#include <cstdio>
#include <mutex>
#include <random>

namespace roundel::stand_in {

void end_with_breach(const std::string& what) {
  std::fprintf(stderr, "stand-in: breach: %s\n", what.c_str());
  // For a debugger, or for the traceback of PYTHONFAULTHANDLER=1.
  if (!setting("STAND_IN_ABORTS").empty()) std::abort();
  ::_exit(kBreachStatus);
}

std::string setting(const char* name, const std::string& fallback) {
  const char* value = std::getenv(name);
  return value == nullptr ? fallback : value;
}

uint64_t draw(uint64_t bound) {
  static std::mutex mutex;
  static std::mt19937_64 random(std::stoull(setting("STAND_IN_SEED", "0")) * 1000 +
                                std::stoull(setting("RANK", "0")));
  const std::lock_guard lock(mutex);
  return random() % bound;
}

}  // namespace roundel::stand_in
