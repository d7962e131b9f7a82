#include "runtime/agent/cleared_variables.h"

#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <optional>
#include <set>
#include <sstream>

#include "common/ancestors.h"
#include "common/concat.h"
#include "common/fd.h"
#include "common/lost_launcher.h"
#include "runtime/support/environment.h"

namespace roundel::runtime {
namespace {

// The kernel's PROC_PID_INIT_INO. No process is outside that namespace.
constexpr uint64_t kFirstPidNamespace = 0xEFFFFFFC;

enum class Recovery { kNoAnswer, kNothingToRestore, kRestored };

/// The sockets of the nearest agent among `ancestors`, and of those that this PID namespace would hide there.
std::set<std::string> find_variable_sockets(const std::vector<pid_t>& ancestors) {
  const uint64_t own = pid_namespace();
  const auto is_agent = [](pid_t each) { return process_file(each, "comm") == "roundel-agent\n"; };
  const auto nearest = std::ranges::find_if(ancestors, is_agent);
  if (own == kFirstPidNamespace && nearest == ancestors.end()) return {};
  std::set<std::string> names;
  const std::string mark = concat(" @", kVariableSocketPrefix);
  std::ifstream sockets("/proc/net/unix");
  for (std::string line; std::getline(sockets, line);) {
    const size_t at = line.find(mark);
    unsigned long long space = 0;
    pid_t agent = 0;
    if (at == std::string::npos || std::sscanf(&line[at + mark.size()], "%llu/%d", &space, &agent) != 2)
      continue;
    if (nearest != ancestors.end() ? space == own && agent == *nearest : space != own)
      names.insert(line.substr(at + 2));
  }
  return names;
}

std::optional<std::string> ask_for_variables(const std::string& name, const std::vector<pid_t>& ancestors) {
  const Fd socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const timeval patience{.tv_sec = 10, .tv_usec = 0};
  for (const int option : {SO_SNDTIMEO, SO_RCVTIMEO})
    ::setsockopt(socket.get(), SOL_SOCKET, option, &patience, sizeof patience);
  sockaddr_un address{AF_UNIX, {}};
  const size_t copied = name.copy(address.sun_path + 1, sizeof address.sun_path - 1);
  const auto length = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + copied);
  while (::connect(socket.get(), reinterpret_cast<sockaddr*>(&address), length) != 0) {
    if (errno != EINTR) return std::nullopt;
  }
  // Anybody can listen at such a name.
  ucred peer{};
  socklen_t size = sizeof peer;
  if (::getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) return std::nullopt;
  const bool is_ancestor = std::ranges::count(ancestors, peer.pid) != 0;
  if (!is_ancestor && (peer.pid != 0 || peer.uid != ::geteuid())) return std::nullopt;

  ::shutdown(socket.get(), SHUT_WR);
  std::string answer;
  std::array<char, 4096> buffer{};
  while (const ssize_t got = ::read(socket.get(), buffer.data(), buffer.size())) {
    if (got < 0 && errno != EINTR) return std::nullopt;
    if (got > 0) answer.append(buffer.data(), got);
  }
  return answer.ends_with('\0') ? std::optional(answer) : std::nullopt;
}

Recovery restore_variables() noexcept try {
  const std::string alone = variable("ROUNDEL_ALONE");
  if (!variable("ROUNDEL_AGENT").empty() || (!alone.empty() && alone != "0"))
    return Recovery::kNothingToRestore;
  Recovery recovery = Recovery::kNoAnswer;
  const std::vector<pid_t> ancestors = ancestors_of(::getpid());
  for (const std::string& name : find_variable_sockets(ancestors)) {
    const std::optional<std::string> answer = ask_for_variables(name, ancestors);
    if (!answer) continue;
    recovery = Recovery::kNothingToRestore;
    std::istringstream entries(*answer);
    for (std::string entry; std::getline(entries, entry, '\0') && !entry.empty();) {
      const size_t equals = entry.find('=');
      const std::string key = entry.substr(0, equals);
      ::setenv(key.c_str(), &entry[equals + 1], key == "ROUNDEL_AGENT" ? 1 : 0);
      recovery = Recovery::kRestored;
    }
    if (recovery == Recovery::kRestored) break;
  }
  return recovery;
} catch (const std::exception&) {
  return Recovery::kNoAnswer;
}

// At once, before the program reads the variables or starts CUDA.
const Recovery kRecovery = restore_variables();

}  // namespace

void report_cleared_variables() {
  static std::atomic<bool> has_reported = false;
  if (number_variable("ROUNDEL_ALONE", 0) != 0 || has_reported.exchange(true)) return;
  std::string text;
  if (kRecovery == Recovery::kRestored && variable("HOROVOD_LOCAL_RANK") == "0") {
    text =
        "a wrapper has cleared this worker's variables. It got the job's back, such as RANK and "
        "CUDA_VISIBLE_DEVICES, but only when it loaded Roundel; to have them from its start, make the "
        "wrapper pass them on";
  } else if (!variable("ROUNDEL_AGENT").empty()) {
    return;
  } else if (const std::string launcher = find_lost_launcher();
             !launcher.empty() && (launcher != "roundel" || kRecovery == Recovery::kNoAnswer ||
                                   std::ranges::any_of(ancestors_of(::getpid()), has_loaded_libroundel))) {
    text = concat("this process runs alone, as a job of one: ", launcher,
                  " has started it, but a wrapper has cleared its variables. Make the wrapper pass them on, "
                  "or put it before ",
                  launcher, ". If each process is meant to run on its own, set ROUNDEL_ALONE=1");
  }
  if (!text.empty()) (void)std::fprintf(stderr, "roundel: %s\n", text.c_str());
}

}  // namespace roundel::runtime
