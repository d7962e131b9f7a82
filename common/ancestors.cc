#include "common/ancestors.h"

#include <sys/stat.h>

#include <cstdio>
#include <fstream>
#include <sstream>

#include "common/concat.h"

namespace roundel {

std::vector<pid_t> ancestors_of(pid_t process) {
  // Numbers that are reused during the walk could make a cycle.
  constexpr size_t kMostAncestors = 256;
  std::vector<pid_t> ancestors;
  while (ancestors.size() < kMostAncestors) {
    // "pid (name) state parent ...", where the name may hold anything.
    const std::string stat = process_file(process, "stat");
    const size_t name_end = stat.rfind(')');
    if (name_end == std::string::npos || std::sscanf(&stat[name_end], ") %*c %d", &process) != 1) break;
    if (process <= 0) break;
    ancestors.push_back(process);
  }
  return ancestors;
}

std::string process_file(pid_t process, std::string_view name) {
  std::ostringstream contents;
  contents << std::ifstream(concat("/proc/", process, '/', name)).rdbuf();
  return contents.str();
}

bool has_loaded_libroundel(pid_t process) {
  return process_file(process, "maps").find("/libroundel") != std::string::npos;
}

uint64_t pid_namespace() {
  struct stat about {};
  return ::stat("/proc/self/ns/pid", &about) == 0 ? about.st_ino : 0;
}

}  // namespace roundel
