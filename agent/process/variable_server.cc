#include "agent/process/variable_server.h"

#include <algorithm>

#include "common/ancestors.h"
#include "common/failure.h"
#include "control/secret.h"

namespace roundel::agent {
namespace {

Fd bind_variable_socket() {
  constexpr size_t kRandomBytes = 8;
  Fd socket = open_abstract_socket(
      concat(kVariableSocketPrefix, pid_namespace(), '/', ::getpid(), '/', random_hex(kRandomBytes)), ::bind);
  if (!socket) throw_errno("open the socket for workers' variables");
  return socket;
}

/// The others stay cleared, as the wrapper's user wants them.
bool describes_job(const std::string& variable) {
  return std::ranges::any_of(
      std::initializer_list<const char*>{
          "ROUNDEL_", "HOROVOD_", "TORCHELASTIC_", "NCCL_", "GLOO_",
          "CUDA_VISIBLE_DEVICES=", "CUDA_DEVICE_ORDER=", "MASTER_ADDR=", "MASTER_PORT=", "RANK=",
          "WORLD_SIZE=", "LOCAL_RANK=", "LOCAL_WORLD_SIZE=", "GROUP_RANK=", "GROUP_WORLD_SIZE="},
      [&](const char* prefix) { return variable.starts_with(prefix); });
}

bool is_whole_job(const std::vector<std::string>& variables) {
  const auto is_elastic = [](const std::string& each) { return each.starts_with("ROUNDEL_ROLE="); };
  return std::ranges::count(variables, "HOROVOD_SIZE=1") != 0 && std::ranges::none_of(variables, is_elastic);
}

}  // namespace

VariableServer::VariableServer(EventLoop& loop, std::function<bool(uint32_t)> has_joined)
    : has_joined_(std::move(has_joined)),
      server_(loop, bind_variable_socket(),
              {.admits = [](int /*socket*/) { return true; },
               .on_query = [this](const std::string& /*query*/, int socket,
                                  const QueryServer::Respond& respond) { respond(answer(socket) + '\0'); }}) {
}

void VariableServer::enter(uint32_t slot, pid_t process, const Spawn& spawn) {
  std::erase_if(workers_, [&](const auto& each) { return each.second.process == process; });
  Worker& worker = workers_[slot] = {process, {}};
  std::ranges::copy_if(spawn.environment, std::back_inserter(worker.variables), describes_job);
}

// Null for a stranger, and for a helper of a program that uses Roundel itself.
const VariableServer::Worker* VariableServer::worker_of(pid_t caller) const {
  if (caller == 0) return nullptr;
  std::vector<pid_t> line = ancestors_of(caller);
  const auto agent = std::ranges::find(line, ::getpid());
  if (agent == line.end() || std::any_of(line.begin(), agent, has_loaded_libroundel)) return nullptr;
  const pid_t eldest = agent == line.begin() ? caller : *(agent - 1);
  for (const auto& [slot, worker] : workers_) {
    if (worker.process == eldest) return has_joined_(slot) ? nullptr : &worker;
  }
  return nullptr;
}

std::string VariableServer::answer(int socket) const {
  const Worker* worker = worker_of(process_at(socket));
  if (worker == nullptr) return {};
  // Another user gets no secret, only the way to a refusal, and not that where running alone is right.
  const bool is_own_user = user_at(socket) == ::geteuid();
  if (!is_own_user && is_whole_job(worker->variables)) return {};
  std::string text;
  for (const std::string& variable : worker->variables) {
    if (is_own_user || variable.starts_with("ROUNDEL_AGENT=")) text += variable + '\0';
  }
  return text;
}

std::string check_container_command(const std::vector<std::string>& arguments) {
  std::string line;
  for (const std::string& word : arguments) line += concat(' ', word);
  const auto has = [&](std::string_view text) { return line.find(text) != std::string::npos; };
  if (std::ranges::any_of(std::initializer_list<const char*>{"RANK", "ROUNDEL_", "--env-file", "--env-host"},
                          has)) {
    return {};
  }
  for (const char* engine : {"docker", "podman", "nerdctl"}) {
    for (const char* verb : {" run ", " exec ", " container run ", " compose run "}) {
      if (!has(concat(' ', engine, verb)) && !has(concat('/', engine, verb))) continue;
      return concat(
          '`', engine, verb,
          "...` passes none of a worker's variables on, so each container will run by itself. Start "
          "roundel inside the containers, or give them --network host --user \"$(id -u)\" "
          "-e ROUNDEL_AGENT -e ROUNDEL_WORKER_KEY");
    }
  }
  return {};
}

}  // namespace roundel::agent
