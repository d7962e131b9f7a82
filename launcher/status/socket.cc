#include "launcher/status/socket.h"

#include <poll.h>

#include <fstream>
#include <set>

#include "common/failure.h"
#include "control/descriptors.h"
#include "control/secret.h"
#include "control/split.h"
#include "launcher/text/values.h"

namespace roundel::launcher {
namespace {

// Then the user, the process and a random part, so that nobody can take the name first.
constexpr std::string_view kPrefix = "roundel-job/";

Fd bind_status_socket() {
  constexpr size_t kRandomBytes = 8;
  Fd socket = open_abstract_socket(
      concat(kPrefix, ::geteuid(), '/', ::getpid(), '/', random_hex(kRandomBytes)), ::bind);
  if (!socket) throw_errno("open the socket for `roundel status`");
  return socket;
}

bool is_own_user_or_root(int socket) {
  const std::optional<uid_t> user = user_at(socket);
  return user == ::geteuid() || user == 0U;
}

}  // namespace

StatusServer::StatusServer(EventLoop& loop, std::function<void(const std::string&, Respond)> on_query)
    : server_(loop, bind_status_socket(),
              {.admits = is_own_user_or_root,
               .on_query = [on_query = std::move(on_query)](const std::string& query, int /*socket*/,
                                                            Respond respond) {
                 on_query(query, std::move(respond));
               }}) {}

std::vector<JobSocket> find_jobs() {
  std::set<std::string> names;
  std::ifstream sockets("/proc/net/unix");
  for (std::string line; std::getline(sockets, line);) {
    const size_t at = line.find(concat(" @", kPrefix));
    if (at != std::string::npos) names.insert(line.substr(at + 2));
  }
  std::vector<JobSocket> jobs;
  for (const std::string& name : names) {
    const std::vector<std::string> parts = split(name, '/');
    if (parts.size() != 4 || !is_digits(parts[1]) || !is_digits(parts[2])) continue;
    const auto number = [](const std::string& digits) {
      return static_cast<uint32_t>(std::strtoul(digits.c_str(), nullptr, 10));
    };
    jobs.push_back({name, number(parts[1]), number(parts[2])});
  }
  return jobs;
}

std::optional<std::string> ask_job(const JobSocket& job, const std::string& query,
                                   std::optional<Duration> patience) {
  const Fd socket = open_abstract_socket(job.name, ::connect);
  if (!socket && errno == ECONNREFUSED) return std::nullopt;
  if (!socket) throw_errno(concat("reach job ", job.pid));
  if (user_at(socket.get()) != job.user) return std::nullopt;
  if (write_all(socket.get(), query) != 0 || ::shutdown(socket.get(), SHUT_WR) != 0) return std::nullopt;
  std::string answer;
  for (pollfd wait{socket.get(), POLLIN}; read_some(socket.get(), answer);) {
    if (::poll(&wait, 1, patience ? static_cast<int>(patience->count()) : -1) != 0) continue;
    throw Failure(Failure::Kind::kAborted, "the launcher of job ", job.pid,
                  " does not answer; check whether it has been stopped");
  }
  if (answer.empty()) return std::nullopt;
  return answer;
}

}  // namespace roundel::launcher
