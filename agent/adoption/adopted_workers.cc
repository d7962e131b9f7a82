#include "agent/adoption/adopted_workers.h"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "common/failure.h"

namespace roundel::agent {
namespace {

constexpr std::array kAdoptionVariables{
    "ROUNDEL_AGENT=",      "ROUNDEL_WORKER_KEY=", "ROUNDEL_JOB_ID=", "ROUNDEL_CHECKPOINT_OWNER=",
    "NCCL_SOCKET_IFNAME=", "GLOO_SOCKET_IFNAME=", "MASTER_ADDR=",    "MASTER_PORT="};

Fd connect_to_adopter() {
  const char* name = std::getenv(kAdopterSocketVariable);
  if (name == nullptr) refuse("this agent has no workers to adopt; start the job with `roundel run`");
  Fd socket = open_abstract_socket(name, ::connect);
  if (!socket) throw_errno("reach the workers that are to be adopted");
  return socket;
}

}  // namespace

AdoptedWorkers::AdoptedWorkers(EventLoop& loop, OnExit on_exit, Callback on_adopter_gone)
    : adopter_(std::make_shared<Connection>(loop, connect_to_adopter())) {
  const auto hear = [on_exit = std::move(on_exit)](const std::string& bytes) {
    wire::ToWorker message;
    if (!message.ParseFromString(bytes) || !message.adoption().has_exited()) return;
    const wire::Exited& exited = message.adoption().exited();
    on_exit(message.adoption().slot(),
            exited.is_unknown() ? std::nullopt : std::optional(Exit{exited.code(), exited.signal()}));
  };
  adopter_->receive(hear, std::move(on_adopter_gone));
}

void AdoptedWorkers::adopt(uint32_t slot, const std::vector<std::string>& environment) {
  wire::Adoption message;
  wire::Adopted& adopted = *message.mutable_adopted();
  for (const std::string& variable : environment) {
    if (std::ranges::any_of(kAdoptionVariables, [&](const char* name) { return variable.starts_with(name); }))
      adopted.add_variables(variable);
  }
  send(slot, std::move(message));
}

void AdoptedWorkers::kill(uint32_t slot) {
  wire::Adoption message;
  message.set_kill(true);
  send(slot, std::move(message));
}

void AdoptedWorkers::send(uint32_t slot, wire::Adoption body) {
  wire::FromWorker message;
  body.set_slot(slot);
  *message.mutable_adoption() = std::move(body);
  adopter_->send(message.SerializeAsString());
}

Bindings find_bindings(const std::map<uint32_t, pid_t>& processes) {
  const std::vector<uint32_t> allowed = allowed_cores();
  std::map<std::vector<uint32_t>, uint32_t> numbers;
  std::map<uint32_t, Binding> by_slot;
  for (const auto& [slot, process] : processes) {
    const std::vector<uint32_t> cores = allowed_cores(process);
    if (!cores.empty() && cores != allowed)
      by_slot[slot] = {numbers.try_emplace(cores, numbers.size()).first->second, cores};
  }
  return {std::move(by_slot), static_cast<uint32_t>(allowed.size())};
}

}  // namespace roundel::agent
