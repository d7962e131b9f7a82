#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>

#include "common/ancestors.h"
#include "common/failure.h"
#include "common/parent_only_fd.h"
#include "runtime/adoption/broadcast.h"
#include "runtime/support/environment.h"
#include "runtime/support/printable.h"

namespace roundel::runtime {
namespace {

constexpr const char* kBarrier = "cmd=barrier_in";

/// Version 1 of the protocol: lines of NAME=value words, each of which the launcher answers with one.
class PmiClient {
 public:
  /// It is never destroyed, since the exit handler needs it.
  static PmiClient& get() {
    static PmiClient& client = *new PmiClient;
    return client;
  }

  /// Returns that field of the answer.
  std::string ask(const std::string& request, const std::string& field = "cmd") {
    if (awaits_answer_.exchange(true))
      throw Failure(Failure::Kind::kAborted, "an earlier init has failed, and init cannot be tried again");
    const std::string answer = concat(' ', converse(request), ' ');
    awaits_answer_ = false;
    if (answer == "  ") {
      throw Failure(Failure::Kind::kAborted,
                    "mpirun does not answer over PMI. On several hosts it serves only "
                    "one program of each rank, so give each program its own mpirun");
    }
    const size_t start = answer.find(concat(' ', field, '='));
    if (start == std::string::npos ||
        (answer.find(" rc=") != std::string::npos && answer.find(" rc=0 ") == std::string::npos)) {
      throw Failure(Failure::Kind::kAborted, "mpirun has answered ", request.substr(0, request.find(' ')),
                    " with", printable(answer, 200), "over PMI");
    }
    const size_t value = start + field.size() + 2;
    return answer.substr(value, answer.find(' ', value) - value);
  }

  /// Unless an MPI library has, which then has also closed the socket.
  static void finalize_after_success() {
    PmiClient* const self = succeeded_;
    if (self == nullptr || self->depth_ != fork_depth() || self->inode() != self->inode_) return;
    if (!self->awaits_answer_) (void)self->converse("cmd=finalize");
  }

 private:
  PmiClient() : socket_(static_cast<int>(number_variable("PMI_FD", 0))), inode_(inode()) {
    if (!leads_to_launcher()) {
      refuse(
          "mpirun has started this process, but its connection in PMI_FD is closed. Call init before "
          "MPI_Finalize, and have a wrapper pass that descriptor on. If this process is meant to run on its "
          "own, set ROUNDEL_ALONE=1");
    }
    ask("cmd=init pmi_version=1 pmi_subversion=1");
    ::on_exit(
        [](int status, void* self) { succeeded_ = status == 0 ? static_cast<PmiClient*>(self) : nullptr; },
        this);
  }

  /// If a wrapper has closed it, the number may be that of the program's own socket by now.
  [[nodiscard]] bool leads_to_launcher() const {
    ucred peer{};
    socklen_t size = sizeof peer;
    if (::getsockopt(socket_, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0 || peer.uid == uid_t(-1))
      return false;
    // 0 is outside this PID namespace.
    return peer.pid == 0 || std::ranges::count(ancestors_of(::getpid()), peer.pid) != 0;
  }

  [[nodiscard]] ino_t inode() const {
    struct stat status {};
    return ::fstat(socket_, &status) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
  }

  /// Reads no byte past the answer. Returns nothing if the launcher has gone, or is silent.
  [[nodiscard]] std::string converse(const std::string& request) const {
    const int patience_ms = request == kBarrier ? -1 : 60'000;
    const std::string line = request + '\n';
    if (::send(socket_, line.data(), line.size(), MSG_NOSIGNAL) != std::ssize(line)) return {};
    for (std::string answer;;) {
      pollfd readable{.fd = socket_, .events = POLLIN};
      if (::poll(&readable, 1, patience_ms) == 0) return {};
      char letter = 0;
      const ssize_t got = ::recv(socket_, &letter, 1, MSG_DONTWAIT);
      if (got < 0 && (errno == EINTR || errno == EAGAIN)) continue;
      if (got <= 0 || letter == '\n') return answer;
      answer += letter;
    }
  }

  static inline PmiClient* succeeded_ = nullptr;
  const int socket_;
  const ino_t inode_;
  const uint64_t depth_ = fork_depth();
  std::atomic<bool> awaits_answer_ = false;  ///< It stays set when the barrier has timed out.
};

// After all exit handlers, since newer releases of MPICH finalize in one.
[[gnu::destructor]] void finalize_pmi() { PmiClient::finalize_after_success(); }

}  // namespace

std::string job_name_by_pmi() { return PmiClient::get().ask("cmd=get_my_kvsname", "kvsname"); }

// A value is short, and has no blanks. So the text goes in pieces, with two letters for each byte.
std::string broadcast_by_pmi(int rank, const std::string& text) {
  constexpr size_t kPieceLetters = 512;
  constexpr char kEnd = '.';
  PmiClient& pmi = PmiClient::get();
  const std::string key = concat("kvsname=", job_name_by_pmi(), " key=roundel-");
  std::string letters;
  if (rank == 0) {
    for (const unsigned char byte : text) letters += {char('a' + byte / 16), char('a' + byte % 16)};
    letters += kEnd;
  }
  for (size_t at = 0; at < letters.size(); at += kPieceLetters)
    pmi.ask(concat("cmd=put ", key, at, " value=", letters.substr(at, kPieceLetters)));
  pmi.ask(kBarrier);
  while (!letters.ends_with(kEnd)) letters += pmi.ask(concat("cmd=get ", key, letters.size()), "value");
  std::string shared;
  for (size_t at = 0; at + 2 < letters.size(); at += 2)
    shared += static_cast<char>((letters[at] - 'a') * 16 + letters[at + 1] - 'a');
  return shared;
}

}  // namespace roundel::runtime
