#include "runtime/support/environment.h"

#include <sched.h>
#include <unistd.h>

#include <atomic>
#include <charconv>
#include <cstdlib>
#include <cstring>
#include <list>
#include <vector>

#include "common/failure.h"
#include "runtime/support/printable.h"

namespace roundel::runtime {

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

uint64_t number_variable(const char* name, uint64_t fallback) {
  const std::string text = variable(name);
  if (text.empty()) return fallback;
  uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size())
    refuse(name, " is ", in_quotes(text), "; set it to a whole number, such as ", fallback);
  return number;
}

void set_variables(const std::map<std::string, std::string>& values) {
  static auto& texts = *new std::list<std::string>;
  static auto& lists = *new std::list<std::vector<char*>>;
  std::vector<char*>& list = lists.emplace_back();
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    if (!values.contains(std::string(*entry, std::strcspn(*entry, "=")))) list.push_back(*entry);
  }
  for (const auto& [name, value] : values)
    list.push_back(texts.emplace_back(concat(name, '=', value)).data());
  list.push_back(nullptr);
  std::atomic_ref(environ).store(list.data());
}

int usable_cores() {
  cpu_set_t allowed;
  if (::sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
  return static_cast<int>(::sysconf(_SC_NPROCESSORS_ONLN));
}

}  // namespace roundel::runtime
