#include "agent/adoption/candidates.h"

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <utility>

#include "agent/process/pidfd.h"
#include "common/concat.h"
#include "common/ranks.h"
#include "control/child.h"
#include "control/descriptors.h"

namespace roundel::agent {
namespace {

// Together less than what an agent waits for the status of a member that has hung up.
constexpr Duration kStatusLookInterval{5};
constexpr int kStatusLooks = 30;
constexpr size_t kMostSilentCallers = 4096;

void send_adoption(Connection& connection, wire::Adoption body) {
  wire::ToWorker message;
  *message.mutable_adoption() = std::move(body);
  connection.send(message.SerializeAsString());
}

void send_failure(Connection& connection, std::string reason) {
  // It may quote a path in any encoding.
  for (char& letter : reason) letter = (letter & 0x80) != 0 ? '?' : letter;
  wire::Adoption message;
  message.set_failure(std::move(reason));
  send_adoption(connection, std::move(message));
}

wire::Adoption adoption_in(const std::string& bytes) {
  wire::FromWorker message;
  return message.ParseFromString(bytes) ? message.adoption() : wire::Adoption();
}

/// The last field of its stat, until its parent has reaped it. A 0 there may also mean that we must not know.
std::optional<int> failure_of_zombie(pid_t process) {
  const std::string stat = read_file(concat("/proc/", process, "/stat"));
  const int status = stat.find(") Z") == std::string::npos ? 0 : std::atoi(&stat[stat.rfind(' ')]);
  return status != 0 ? std::optional(status) : std::nullopt;
}

}  // namespace

Candidates::Candidates(EventLoop& loop, Fd socket, std::string host, Callbacks callbacks)
    : loop_(loop),
      host_(std::move(host)),
      callbacks_(std::move(callbacks)),
      callers_(kMostSilentCallers),
      acceptor_(
          loop, std::move(socket), [this] { return callers_.make_room(); },
          [this](Fd caller) { admit(std::move(caller)); }) {}

void Candidates::admit(Fd socket) {
  if (user_at(socket.get()) != ::geteuid()) return;
  const auto connection = std::make_shared<Connection>(loop_, std::move(socket));
  const uint64_t id = callers_.add(Caller{connection});
  connection->receive([this, id](const std::string& bytes) { hear_first(id, adoption_in(bytes)); },
                      [this, id] { callers_.erase(id); });
}

void Candidates::hear_first(uint64_t id, const wire::Adoption& message) {
  const std::shared_ptr<Connection> caller = callers_.at(id).connection;
  callers_.erase(id);
  caller->receive([](const std::string& /*bytes*/) {}, [] {});
  if (message.has_candidate()) return introduce(message.slot(), message.candidate(), caller);
  if (agent_ || !message.has_adopted()) return;
  agent_ = caller;
  agent_->receive([this](const std::string& bytes) { hear_agent(adoption_in(bytes)); }, [] {});
  hear_agent(message);
}

void Candidates::introduce(uint32_t slot, const wire::Candidate& candidate,
                           const std::shared_ptr<Connection>& caller) {
  if (const auto holder = workers_.find(slot); holder != workers_.end()) {
    const Worker& worker = holder->second;
    worker.connection->catch_up();
    // It belongs to the next program or attempt, and tries again when this process has ended.
    if (worker.has_ended || worker.next_look.pending()) return successors_.push_back(caller);
    return send_failure(*caller, concat("process ", worker.process, " is local rank ", slot, " on ", host_,
                                        " already. If this one is its child, and is meant to run on its own, "
                                        "set ROUNDEL_ALONE=1"));
  }
  if (workers_.empty()) job_ = candidate;
  Worker& worker = workers_.try_emplace(slot, loop_).first->second;
  worker.connection = caller;
  worker.rank = candidate.rank();
  worker.process = caller->process();
  worker.pidfd = open_pidfd(worker.process);
  caller->receive([this, slot](const std::string& bytes) { hear_worker(slot, adoption_in(bytes)); },
                  [this, slot] {
                    look_for_status(slot, kStatusLooks);
                    if (++hang_ups_ == job_.local_size()) callbacks_.on_all_gone();
                  });
  if (candidate.size() != job_.size() || candidate.local_size() != job_.local_size() ||
      candidate.can_broadcast() != job_.can_broadcast() || slot >= job_.local_size()) {
    return callbacks_.on_failure(concat(name_of(worker), " and rank ", job_.rank(),
                                        " disagree about the job's size or its PMIx; leave the variables as ",
                                        job_.launcher(), " has set them"));
  }
  if (workers_.size() == job_.local_size()) callbacks_.on_gathered();
}

std::vector<uint32_t> Candidates::ranks() const {
  std::vector<uint32_t> ranks;
  ranks.reserve(workers_.size());
  for (const auto& [slot, worker] : workers_) ranks.push_back(worker.rank);
  return ranks;
}

std::string Candidates::describe_missing() const {
  std::vector<int> slots;
  for (uint32_t slot = 0; slot < job_.local_size(); ++slot) {
    if (!workers_.contains(slot)) slots.push_back(static_cast<int>(slot));
  }
  if (slots.empty()) return {};
  return concat(job_.local_size() == job_.size() ? "" : "local ", list_ranks(slots), " on ", host_);
}

std::string Candidates::describe_ranks(bool have_ended) const {
  std::vector<int> ranks;
  for (const auto& [slot, worker] : workers_) {
    if (worker.has_ended == have_ended) ranks.push_back(static_cast<int>(worker.rank));
  }
  std::ranges::sort(ranks);
  return ranks.empty() ? "" : list_ranks(ranks);
}

void Candidates::broadcast(const std::string& text) {
  for (const auto& [slot, worker] : workers_) {
    wire::Adoption message;
    message.set_broadcast(worker.rank == 0 ? text : "");
    send_adoption(*worker.connection, std::move(message));
  }
}

void Candidates::refuse(const std::string& reason) {
  for (const auto& [slot, worker] : workers_) {
    if (!worker.is_adopted) send_failure(*worker.connection, reason);
  }
}

void Candidates::hear_worker(uint32_t slot, const wire::Adoption& message) {
  if (message.has_exited()) {
    if (message.exited().code() == 0 && !std::exchange(has_success_, true)) callbacks_.on_first_success();
    return ended(slot, message.exited());
  }
  if (message.has_failure()) return callbacks_.on_failure(message.failure());
  // No worker may go on, perhaps to MPI_Init, while its thread still uses the launcher's connection.
  if (message.has_broadcast() && ++broadcasts_ == workers_.size())
    callbacks_.on_broadcast(message.broadcast());
}

void Candidates::hear_agent(wire::Adoption message) {
  const auto found = workers_.find(message.slot());
  if (found == workers_.end()) return;
  Worker& worker = found->second;
  if (message.has_kill() && worker.process > 0 && !worker.has_ended && !worker.next_look.pending())
    ::kill(worker.process, SIGKILL);
  if (!message.has_adopted()) return;
  worker.is_adopted = true;
  send_adoption(*worker.connection, std::move(message));
}

void Candidates::look_for_status(uint32_t slot, int looks_left) {
  Worker& worker = workers_.at(slot);
  if (worker.has_ended) return;
  std::optional<int> status = wait_status_of(worker.pidfd);
  if (!status) status = failure_of_zombie(worker.process);
  if (!status && looks_left > 0)
    return worker.next_look.start(kStatusLookInterval, [=, this] { look_for_status(slot, looks_left - 1); });
  const Exit exit = Exit::from_wait_status(status.value_or(0));
  wire::Exited exited;
  exited.set_code(exit.code);
  exited.set_signal(exit.signal);
  exited.set_is_unknown(!status);
  ended(slot, exited);
}

void Candidates::ended(uint32_t slot, const wire::Exited& exited) {
  Worker& worker = workers_.at(slot);
  worker.has_ended = true;
  if (!worker.is_adopted) return callbacks_.on_failure(name_of(worker) + " has ended in init");
  wire::Adoption message;
  message.set_slot(slot);
  *message.mutable_exited() = exited;
  send_adoption(*agent_, std::move(message));
}

std::string Candidates::name_of(const Worker& worker) const {
  return concat("rank ", worker.rank, " on ", host_);
}

}  // namespace roundel::agent
