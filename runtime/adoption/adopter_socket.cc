#include "runtime/adoption/adopter_socket.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>

#include <array>
#include <chrono>
#include <cstddef>
#include <filesystem>
#include <thread>

#include "common/failure.h"

namespace roundel::runtime {
namespace {

/// Workers of one job may have different builds of the library, and must agree (FNV-1a).
std::string adopter_name(const std::string& identity) {
  uint64_t hash = 14'695'981'039'346'656'037U;
  for (const char letter : identity) hash = (hash ^ static_cast<uint8_t>(letter)) * 1'099'511'628'211U;
  return concat("roundel-adopter-", ::geteuid(), '-', hash);
}

/// A socket on which `call`, which is bind or connect, has been made; or none if it has failed with
/// `expected`.
Fd open_named(const std::string& name, int (*call)(int, const sockaddr*, socklen_t), int expected) {
  Fd socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_un address{AF_UNIX, {}};
  const size_t length = offsetof(sockaddr_un, sun_path) + 1 + name.copy(address.sun_path + 1, name.size());
  if (socket && call(socket.get(), reinterpret_cast<sockaddr*>(&address), length) == 0) return socket;
  if (errno != expected && errno != EINTR) throw_errno("open the socket at which this host's workers meet");
  return {};
}

/// That of this library's installation, or else the one in PATH.
std::string find_roundel() {
  Dl_info library{};
  std::error_code error;
  if (::dladdr(reinterpret_cast<void*>(&find_roundel), &library) == 0) return "roundel";
  const std::filesystem::path folder = std::filesystem::canonical(library.dli_fname, error).parent_path();
  for (const char* way : {"../bin/roundel", "../../bin/roundel"}) {
    if (!error && ::access((folder / way).c_str(), X_OK) == 0) return (folder / way).lexically_normal();
  }
  return "roundel";
}

/// The adopter finds the listening socket as its standard input, and shares our standard error.
void start_adopter(const Fd& listening, const std::string& name) {
  const std::string program = find_roundel();
  const std::array<const char*, 5> words{"roundel", "agent", "--adopt", name.c_str(), nullptr};
  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawn_file_actions_adddup2(&actions, listening.get(), STDIN_FILENO);
  ::posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
  pid_t child = 0;
  const int error =
      ::posix_spawnp(&child, program.c_str(), &actions, nullptr, const_cast<char**>(words.data()), environ);
  ::posix_spawn_file_actions_destroy(&actions);
  if (error != 0) {
    throw Failure(Failure::Kind::kSystem, "cannot run ", program,
                  ", through which the workers find each other: ", errno_text(error),
                  "; install it with libroundel, or put its folder in PATH");
  }
  // It forks at once. If it cannot, the connection closes.
  while (::waitpid(child, nullptr, 0) < 0 && errno == EINTR) {
  }
}

}  // namespace

AdopterSocket reach_adopter(const std::string& identity) {
  constexpr int kAttempts = 10'000;
  const std::string name = adopter_name(identity);
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    const Fd listening = open_named(name, ::bind, EADDRINUSE);
    if (listening && ::listen(listening.get(), SOMAXCONN) != 0) throw_errno("listen for this host's workers");
    AdopterSocket adopter{open_named(name, ::connect, ECONNREFUSED), static_cast<bool>(listening)};
    if (!adopter.socket) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
      continue;
    }
    ucred peer{};
    socklen_t size = sizeof peer;
    if (::getsockopt(adopter.socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0 ||
        peer.uid != ::geteuid())
      break;
    if (listening) start_adopter(listening, name);
    return adopter;
  }
  throw Failure(Failure::Kind::kSystem, "another program holds the socket @", name,
                ", at which this host's workers meet; `ss -xap` shows it");
}

}  // namespace roundel::runtime
