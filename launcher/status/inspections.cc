#include "launcher/status/inspections.h"

#include "common/concat.h"
#include "control/log.h"
#include "launcher/text/plain_lines.h"

namespace roundel::launcher {

void Inspections::ask(const std::vector<WorkerId>& workers, bool with_stacks, OnDone on_done) {
  constexpr Duration kTimeForAgents{2'000};
  const uint64_t number = ++last_number_;
  std::map<uint32_t, wire::ToAgent> commands;
  for (const WorkerId id : workers) commands[id.host].mutable_inspect()->add_slots(id.slot);
  Pending& pending = pending_.try_emplace(number, loop_).first->second;
  pending.hosts_left = commands.size();
  pending.on_done = std::move(on_done);
  pending.deadline.start(commands.empty() ? Duration(0) : kTimeForAgents,
                         [this, number] { conclude(number); });
  for (auto& [host, command] : commands) {
    command.mutable_inspect()->set_number(number);
    command.mutable_inspect()->set_with_stacks(with_stacks);
    send_(host, command.SerializeAsString());
  }
}

void Inspections::hear(uint32_t host, const wire::Inspection& answer) {
  const auto pending = pending_.find(answer.number());
  if (pending == pending_.end()) return;
  for (const wire::Inspection::Worker& worker : answer.workers())
    pending->second.found[{host, worker.slot()}] = {worker.pid(), worker.stacks()};
  if (--pending->second.hosts_left == 0) conclude(answer.number());
}

void Inspections::conclude(uint64_t number) {
  const auto done = pending_.extract(number);
  done.mapped().on_done(done.mapped().found);
}

std::string describe_stacks(const std::string& name, const Inspections::Process& process) {
  if (process.stacks.empty())
    return name + " gives no stack: it is stopped, or has not imported Roundel in Python";
  std::string text = concat(name, ", process ", process.pid, ", is here:\n",
                            behind_margin("  | ", last_plain_lines(process.stacks, SIZE_MAX)));
  text.pop_back();
  return text;
}

void Inspections::log_stacks(const std::map<WorkerId, std::string>& names) {
  std::vector<WorkerId> workers;
  workers.reserve(names.size());
  for (const auto& [id, name] : names) workers.push_back(id);
  ask(workers, true, [names](const Inspections::Found& found) {
    for (const auto& [id, process] : found) {
      if (!process.stacks.empty() && names.contains(id))
        log(describe_stacks(names.at(id), process), LogLevel::kWarning);
    }
  });
}

}  // namespace roundel::launcher
