#include "runtime/adoption/adoption.h"

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <span>

#include "common/failure.h"
#include "common/quiet_thread.h"
#include "runtime/adoption/adopter_socket.h"
#include "runtime/adoption/origin.h"
#include "runtime/agent/connection.h"
#include "runtime/support/environment.h"
#include "runtime/support/printable.h"

namespace roundel::runtime {
namespace {

using Adoption = Roundel__Wire__Adoption;
using AdopterConnection = std::shared_ptr<AgentConnection>;

void tell_adopter(AgentConnection& adopter, Adoption message) {
  adopter.send(ROUNDEL__WIRE__FROM_WORKER__BODY_ADOPTION, message);
}

void introduce(AgentConnection& adopter, const Origin& origin) {
  const std::string program = printable(program_invocation_short_name, kMaxKeyBytes);
  Roundel__Wire__Candidate candidate = ROUNDEL__WIRE__CANDIDATE__INIT;
  candidate.launcher = lend(origin.launcher);
  candidate.program = lend(program);
  candidate.rank = origin.rank;
  candidate.size = origin.size;
  candidate.local_size = origin.local_size;
  candidate.can_broadcast = origin.broadcast != nullptr;
  Adoption message = ROUNDEL__WIRE__ADOPTION__INIT;
  message.slot = origin.local_rank;
  message.body_case = ROUNDEL__WIRE__ADOPTION__BODY_CANDIDATE;
  message.candidate = &candidate;
  tell_adopter(adopter, message);
}

// On a thread of its own, since it cannot be interrupted when the adopter gives up waiting.
void begin_broadcast(const AdopterConnection& adopter, const Origin& origin, const std::string& text) {
  start_quiet_thread("roundel-pmi", [adopter, origin, text] {
    Adoption message = ROUNDEL__WIRE__ADOPTION__INIT;
    std::string answer;
    try {
      answer = origin.broadcast(static_cast<int>(origin.rank), text);
      message.body_case = ROUNDEL__WIRE__ADOPTION__BODY_BROADCAST;
      message.broadcast = lend(answer);
    } catch (const std::exception& error) {
      answer = printable(error.what(), kMaxReasonBytes);
      message.body_case = ROUNDEL__WIRE__ADOPTION__BODY_FAILURE;
      message.failure = lend(answer);
    }
    tell_adopter(*adopter, message);
  }).detach();
}

void take_variables(const Roundel__Wire__Adopted& adopted) {
  std::map<std::string, std::string> values;
  for (const std::string_view entry : std::span(adopted.variables, adopted.n_variables)) {
    const std::string name(entry.substr(0, entry.find('=')));
    if (name.size() < entry.size() && variable(name.c_str()).empty())
      values[name] = entry.substr(name.size() + 1);
  }
  set_variables(values);
}

// Slurm ends all that a step has on a node with the last task there, and a container ends with its command.
// So a worker that has succeeded stays for the others, as it would in MPI_Finalize.
void report_exit_to(const AdopterConnection& connection) {
  static const AdopterConnection& adopter = *new AdopterConnection(connection);
  static const uint64_t depth = fork_depth();
  const auto report = [](int status, void* /*nothing*/) {
    if (depth != fork_depth()) return;
    Roundel__Wire__Exited exited = ROUNDEL__WIRE__EXITED__INIT;
    exited.code = static_cast<uint8_t>(status);
    Adoption message = ROUNDEL__WIRE__ADOPTION__INIT;
    message.body_case = ROUNDEL__WIRE__ADOPTION__BODY_EXITED;
    message.exited = &exited;
    std::fflush(stdout);
    try {
      tell_adopter(*adopter, message);
      while (exited.code == 0 && adopter->receive()) {
      }
    } catch (const std::exception&) {
      return;  // The adopter sees the connection close.
    }
  };
  ::on_exit(report, nullptr);
}

/// Returns false if the connection has closed.
bool await_adoption(const AdopterConnection& adopter, const Origin& origin, bool& has_broadcast) {
  introduce(*adopter, origin);
  while (const std::optional<Incoming> incoming = adopter->receive()) {
    if (incoming->message->body_case != ROUNDEL__WIRE__TO_WORKER__BODY_ADOPTION) continue;
    const Adoption& message = *incoming->message->adoption;
    if (message.body_case == ROUNDEL__WIRE__ADOPTION__BODY_FAILURE)
      throw Failure(Failure::Kind::kAborted, "cannot form a job under ", origin.launcher, ": ",
                    message.failure);
    if (message.body_case == ROUNDEL__WIRE__ADOPTION__BODY_BROADCAST && origin.broadcast != nullptr) {
      has_broadcast = true;
      begin_broadcast(adopter, origin, message.broadcast);
    }
    if (message.body_case != ROUNDEL__WIRE__ADOPTION__BODY_ADOPTED) continue;
    take_variables(*message.adopted);
    report_exit_to(adopter);
    return true;
  }
  return false;
}

}  // namespace

void set_rank_variables(const RankInfo& place) {
  std::map<std::string, std::string> values;
  const auto set = [&](int value, std::initializer_list<const char*> names) {
    for (const char* name : names) values[name] = concat(value);
  };
  set(place.rank, {"HOROVOD_RANK", "RANK"});
  set(place.size, {"HOROVOD_SIZE", "WORLD_SIZE"});
  set(place.local_rank, {"HOROVOD_LOCAL_RANK", "LOCAL_RANK"});
  set(place.local_size, {"HOROVOD_LOCAL_SIZE", "LOCAL_WORLD_SIZE"});
  set(place.cross_rank, {"HOROVOD_CROSS_RANK"});
  set(place.cross_size, {"HOROVOD_CROSS_SIZE"});
  set_variables(values);
}

bool seek_adoption() {
  static bool has_broadcast = false;
  const std::optional<Origin> origin = find_origin();
  if (!origin) return false;
  // An adopter that closes the connection with no word may be that of an earlier program or attempt.
  for (bool is_own_adopter = false; !is_own_adopter && !has_broadcast;) {
    AdopterSocket adopter = reach_adopter(origin->identity);
    is_own_adopter = adopter.has_started_adopter;
    if (await_adoption(std::make_shared<AgentConnection>(std::move(adopter.socket)), *origin, has_broadcast))
      return true;
  }
  throw Failure(
      Failure::Kind::kAborted, "cannot form a job under ", origin->launcher,
      ": this host's `roundel agent` has ended; see its message above, and use one release of roundel "
      "and libroundel");
}

}  // namespace roundel::runtime
