#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace roundel {

/// Where a process that has lost its variables asks for them: an abstract socket with this name, followed by
/// the agent's pid_namespace(), its process and a random part, with slashes between. The query is empty. The
/// answer is each NAME=value with a NUL behind it, and one more NUL.
inline constexpr std::string_view kVariableSocketPrefix = "roundel-variables/";

/// The parent of a process, its parent, and so on, as far as /proc shows them.
[[nodiscard]] std::vector<pid_t> ancestors_of(pid_t process);

/// What /proc/PROCESS/NAME holds; nothing if it may not be read.
[[nodiscard]] std::string process_file(pid_t process, std::string_view name);

[[nodiscard]] bool has_loaded_libroundel(pid_t process);

/// The inode of this process's PID namespace; 0 if it is unknown.
[[nodiscard]] uint64_t pid_namespace();

}  // namespace roundel
