#include "agent/workers/control_channels.h"

#include <algorithm>

#include "agent/process/descendants.h"
#include "common/concat.h"

namespace roundel::agent {
namespace {

// Of one worker's processes together.
constexpr size_t kMostStackBytes = 64 << 10;
constexpr Duration kStopCheckInterval{200};

}  // namespace

void ControlChannels::attach(uint32_t slot, const std::shared_ptr<Connection>& connection) {
  const pid_t process = connection->process();
  // A process keeps its id through an exec.
  if (slots_[slot].channels.contains(process)) detach(slot, process);
  slots_[slot].channels[process] = {connection};
  connection->receive([this, slot, process](const std::string& bytes) { hear(slot, process, bytes); },
                      [this, slot, process] { detach(slot, process); });
  if (slots_[slot].channels.size() == 1) pass_on(slot, {});
}

void ControlChannels::end(uint32_t slot) {
  for (std::map<pid_t, Channel>& channels = slots_[slot].channels; !channels.empty();) {
    const auto [process, channel] = *channels.begin();
    channel.connection->catch_up();
    if (channels.contains(process)) detach(slot, process);
  }
  slots_.erase(slot);
}

void ControlChannels::detach(uint32_t slot, pid_t process) {
  const Channel channel = std::move(slots_.at(slot).channels.extract(process).mapped());
  channel.connection->close();
  if (channel.owes_saved) report_not_saved(slot, "it has ended");
  answer_inspections();
}

void ControlChannels::hear(uint32_t slot, pid_t process, const std::string& bytes) {
  wire::FromWorker message;
  if (!message.ParseFromString(bytes)) return detach(slot, process);
  Channel& channel = slots_.at(slot).channels.at(process);
  if (message.has_stacks()) {
    channel.owes_stacks = false;
    channel.stacks = message.stacks().text();
    return answer_inspections();
  }
  if (message.has_closing() && is_closed_) {
    wire::Save no_need;
    no_need.set_kind(wire::Save::NO_NEED);
    return save(slot, no_need);
  }
  // A helper's failure is for the program to judge.
  if (message.training().phase() == wire::Training::FAILED && process != slots_[slot].process) return;
  // A process that was stopped has been answered for.
  if (message.saved().was_asked() && !std::exchange(channel.owes_saved, false))
    message.mutable_saved()->set_was_asked(false);
  wire::WorkerNews news;
  if (message.has_training()) *news.mutable_training() = message.training();
  if (message.has_saved()) *news.mutable_saved() = message.saved();
  if (message.has_closing()) *news.mutable_closing() = message.closing();
  pass_on(slot, std::move(news));
}

void ControlChannels::pass_on(uint32_t slot, wire::WorkerNews news) {
  const bool answers = news.saved().was_asked();
  wire::FromAgent message;
  news.set_slot(slot);
  *message.mutable_worker_news() = std::move(news);
  to_launcher_(message);
  if (answers && slots_[slot].on_saved) std::exchange(slots_[slot].on_saved, nullptr)();
}

void ControlChannels::report_not_saved(uint32_t slot, const char* error) {
  wire::WorkerNews news;
  news.mutable_saved()->set_error(error);
  news.mutable_saved()->set_was_asked(true);
  pass_on(slot, std::move(news));
}

void ControlChannels::save(uint32_t slot, const wire::Save& save, Callback on_answer) {
  Slot& worker = slots_[slot];
  const auto channel = worker.channels.find(worker.process);
  if (save.kind() != wire::Save::NO_NEED) {
    worker.on_saved = std::move(on_answer);
    if (channel == worker.channels.end()) return report_not_saved(slot, "it holds no commit");
    channel->second.owes_saved = true;
    stop_check_.start(kStopCheckInterval, [this] { answer_for_stopped_writers(); });
  }
  wire::ToWorker message;
  *message.mutable_save() = save;
  if (channel != worker.channels.end()) channel->second.connection->send(message.SerializeAsString());
}

void ControlChannels::answer_for_stopped_writers() {
  std::vector<uint32_t> stopped;
  for (auto& [slot, worker] : slots_) {
    for (auto& [process, channel] : worker.channels) {
      if (!channel.owes_saved) continue;
      channel.owes_saved = !is_stopped(process);
      channel.owes_saved ? stop_check_.start(kStopCheckInterval, [this] { answer_for_stopped_writers(); })
                         : stopped.push_back(slot);
    }
  }
  for (const uint32_t slot : stopped) report_not_saved(slot, "it is stopped");
}

void ControlChannels::inspect(const wire::Inspect& request) {
  wire::ToWorker inquiry;
  inquiry.mutable_inquiry();
  for (const uint32_t slot : request.slots()) {
    for (auto& [process, channel] : slots_[slot].channels) {
      if (!request.with_stacks() || std::exchange(channel.owes_stacks, true)) continue;
      channel.stacks.clear();
      channel.connection->send(inquiry.SerializeAsString());
    }
  }
  const auto inspection = inspections_.emplace(inspections_.end(), loop_, request);
  inspection->deadline.start(kTimeToAnswer, [this, inspection] { answer(inspection); });
  answer_inspections();
}

std::map<uint32_t, pid_t> ControlChannels::processes() const {
  std::map<uint32_t, pid_t> processes;
  for (const auto& [slot, worker] : slots_) processes[slot] = worker.process;
  return processes;
}

bool ControlChannels::owes_stacks(uint32_t slot) const {
  const auto worker = slots_.find(slot);
  return worker != slots_.end() && std::ranges::any_of(worker->second.channels, [](const auto& each) {
           return each.second.owes_stacks;
         });
}

bool ControlChannels::is_being_inspected(uint32_t slot) const {
  return !inspections_.empty() && owes_stacks(slot);
}

bool ControlChannels::has_stopped_process(uint32_t slot) const {
  const auto worker = slots_.find(slot);
  return worker != slots_.end() && (is_stopped(worker->second.process) ||
                                    std::ranges::any_of(worker->second.channels, [](const auto& each) {
                                      return is_stopped(each.first);
                                    }));
}

void ControlChannels::answer_inspections() {
  for (auto next = inspections_.begin(); next != inspections_.end();) {
    const auto inspection = next++;
    const wire::Inspect& request = inspection->request;
    if (!request.with_stacks() ||
        std::ranges::none_of(request.slots(), [this](uint32_t slot) { return owes_stacks(slot); }))
      answer(inspection);
  }
}

void ControlChannels::answer(std::list<Inspection>::iterator inspection) {
  wire::FromAgent message;
  message.mutable_inspection()->set_number(inspection->request.number());
  for (const uint32_t slot : inspection->request.slots()) {
    const Slot& found = slots_[slot];
    wire::Inspection::Worker& worker = *message.mutable_inspection()->add_workers();
    worker.set_slot(slot);
    worker.set_pid(found.process);
    std::string stacks;
    for (const auto& [process, channel] : found.channels) {
      if (!inspection->request.with_stacks() || channel.stacks.empty()) continue;
      process == found.process ? stacks.insert(0, channel.stacks)
                               : stacks.append(concat("Process ", process, ":\n", channel.stacks));
    }
    worker.set_stacks(stacks.substr(0, kMostStackBytes));
  }
  inspections_.erase(inspection);
  to_launcher_(message);
}

}  // namespace roundel::agent
