#include "launcher/agents/connect/agent_process.h"

#include <sys/socket.h>

#include <array>
#include <csignal>

#include "common/failure.h"
#include "control/descriptors.h"
#include "control/protocol.h"

namespace roundel::launcher {
namespace {

constexpr size_t kKeptBytes = 2048;
// A local agent may still have workers to stop. A remote one does that with or without its ssh.
constexpr Duration kLocalPatience{10'000};
constexpr Duration kRemotePatience{2'000};

void keep_end(std::string& text) {
  if (text.size() > kKeptBytes) text.erase(0, text.size() - kKeptBytes);
}

}  // namespace

AgentProcess::AgentProcess(EventLoop& loop, const Route& route, Callbacks callbacks)
    : loop_(loop), remote_(route.remote()), callbacks_(std::move(callbacks)), deadline_(loop) {
  auto [ours, theirs] = make_socket_pair();
  Pipe errors = make_pipe();
  Spawn spawn = route.spawn();
  spawn.input = spawn.output = theirs.get();
  spawn.error = errors.write.get();
  child_.emplace(loop, spawn, [this](Exit exit) { ended(exit); });

  socket_ = std::move(ours);
  error_pipe_ = std::move(errors.read);
  make_nonblocking(error_pipe_.get());
  socket_watch_.emplace(loop, socket_.get()).while_readable([this] { await_greeting(); });
  error_watch_.emplace(loop, error_pipe_.get()).while_readable([this] {
    if (!collect_errors()) error_watch_.reset();
  });
}

void AgentProcess::hang_up(Callback done) {
  socket_watch_.reset();
  ::shutdown(socket_.get(), SHUT_RDWR);
  if (!child_->running()) return loop_.post(std::move(done));
  on_gone_ = std::move(done);
  const Duration patience = !remote_ ? kLocalPatience : greeted_ ? kRemotePatience : Duration(0);
  deadline_.start(patience, [this] { child_->signal_group(SIGKILL); });
}

bool AgentProcess::await_greeting() {
  // Look before taking, since whatever follows the marker is for gRPC to read.
  std::array<char, 4096> buffer;
  const ssize_t seen = ::recv(socket_.get(), buffer.data(), buffer.size(), MSG_PEEK | MSG_DONTWAIT);
  if (seen < 0 && (errno == EAGAIN || errno == EINTR)) return false;
  if (seen <= 0) {
    socket_watch_.reset();  // The process's status will say why.
    return false;
  }
  const size_t had = noise_.size();
  noise_.append(buffer.data(), seen);
  const size_t marker = noise_.find(kAgentMarker);
  const size_t wanted = marker == std::string::npos ? seen : marker + kAgentMarker.size() - had;
  if (::recv(socket_.get(), buffer.data(), wanted, MSG_DONTWAIT) < 0) throw_errno("read from an agent");
  if (marker == std::string::npos) {
    keep_end(noise_);
    return true;
  }

  greeted_ = true;
  noise_.clear();
  socket_watch_.reset();
  callbacks_.on_greeting(duplicate(socket_.get()));
  return false;
}

bool AgentProcess::collect_errors() {
  const bool open = read_some(error_pipe_.get(), errors_);
  keep_end(errors_);
  return open;
}

void AgentProcess::ended(const Exit& exit) {
  deadline_.cancel();
  collect_errors();
  if (on_gone_) return std::exchange(on_gone_, nullptr)();
  // That was the keeper: the agent closes the socket when it has cleaned up.
  if (greeted_ && !remote_) return;
  // A child of ssh may still hold the other end. What has arrived can still be read.
  ::shutdown(socket_.get(), SHUT_RDWR);
  while (socket_watch_ && await_greeting()) {
  }
  if (!greeted_) callbacks_.on_failure(exit);
}

}  // namespace roundel::launcher
