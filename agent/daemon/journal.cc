#include "agent/daemon/journal.h"

#include <algorithm>

#include "control/protocol.h"

namespace roundel::agent {

void Journal::note(const wire::ToAgent& command) {
  if (command.has_setup()) {
    name_ = command.setup().name();
    snapshot_.set_token(command.setup().token());
  }
  if (command.has_start()) snapshot_.set_slots(command.start().slots());
  for (const wire::Start::Worker& started : command.start().workers()) {
    wire::SessionSnapshot::Worker& facts = (workers_[started.slot()] = {}).facts;
    facts.set_slot(started.slot());
    facts.set_tag(started.rank());
    facts.set_batch(command.start().batch());
  }
  if (command.refuse().too_early()) workers_[command.refuse().slot()].arrived.reset();
  if (command.has_dismiss()) workers_[command.dismiss().slot()].facts.set_is_dismissed(true);
  if (command.has_kill()) workers_[command.kill().slot()].facts.set_is_dismissed(true);
  if (command.has_formation() && Generation::of(command) > Generation::of(snapshot_)) form(command);
  if (command.has_keeps_ranks()) snapshot_.set_keeps_ranks(true);
  if (command.has_id()) awaited_.erase(command.id().key());
}

void Journal::form(const wire::ToAgent& command) {
  Generation::of(command).stamp(snapshot_);
  *snapshot_.mutable_formation() = command.formation();
  published_.clear();
  awaited_.clear();
  for (auto& [slot, worker] : workers_) {
    worker.facts.set_is_member(false);
    worker.left.reset();
  }
  for (const wire::Formation::Member& member : command.formation().members()) {
    if (member.contact().name() != name_) continue;
    for (const uint32_t slot : member.slots()) {
      workers_[slot].facts.set_is_member(true);
      workers_[slot].arrived.reset();
    }
  }
}

void Journal::note(const wire::FromAgent& message) {
  if (!message.has_batch()) return note_single(message);
  for (const wire::FromAgent& each : message.batch().messages()) note_single(each);
}

void Journal::note_single(const wire::FromAgent& message) {
  if (message.has_prepared()) *snapshot_.mutable_prepared() = message.prepared();
  if (message.has_draining()) draining_ = message;
  if (message.has_fault()) fault_ = message;
  if (message.has_publish_id()) published_.try_emplace(message.publish_id().key(), message);
  if (message.has_fetch_id()) awaited_[message.fetch_id().key()] = message;
  if (message.has_arrived()) workers_[message.arrived().slot()].arrived = message;
  if (message.arrived().progress().keeps_ranks() || message.resumed().keeps_ranks())
    snapshot_.set_keeps_ranks(true);
  const wire::WorkerNews& news = message.worker_news();
  if (news.has_training()) workers_[news.slot()].training = message;
  if (news.has_saved() && news.saved().error().empty()) {
    saved_[news.slot()] = message;
    saved_[news.slot()].mutable_worker_news()->mutable_saved()->set_was_asked(false);
  }
  if (message.has_left()) {
    Worker& worker = workers_[message.left().slot()];
    worker.arrived.reset();
    if (message.has_generation()) worker.left = message;
  }
  if (message.has_ended() && !message.ended().is_early()) {
    Worker& worker = workers_[message.ended().slot()];
    worker.arrived.reset();
    worker.ended = message;
    worker.facts.set_has_ended(true);
  }
}

bool Journal::has_members() const {
  return std::ranges::any_of(workers_, [](const auto& entry) { return entry.second.facts.is_member(); });
}

bool Journal::has_succeeded() const {
  return has_members() && !draining_ && std::ranges::all_of(workers_, [](const auto& entry) {
           const auto& [facts, training, left, arrived, ended] = entry.second;
           if (!facts.is_member()) return true;
           if (training && training->worker_news().training().phase() != wire::Training::FINISHED &&
               training->worker_news().training().phase() != wire::Training::UNCHANGED)
             return false;
           return ended && ended->ended().status() == 0 && !ended->ended().stopped() && !facts.is_dismissed();
         });
}

wire::SessionSnapshot Journal::describe() const {
  wire::SessionSnapshot snapshot = snapshot_;
  for (const auto& [slot, worker] : workers_) *snapshot.add_workers() = worker.facts;
  return snapshot;
}

std::vector<wire::FromAgent> Journal::replay() const {
  std::vector<wire::FromAgent> messages;
  const auto add = [&](const std::optional<wire::FromAgent>& message) {
    if (message) messages.push_back(*message);
  };
  add(draining_);
  for (const auto& [slot, message] : saved_) add(message);
  for (const auto& [key, message] : published_) add(message);
  for (const auto& [key, message] : awaited_) add(message);
  for (const auto& [slot, worker] : workers_) {
    add(worker.training);
    add(worker.left);
    add(worker.arrived);
    add(worker.ended);
  }
  add(fault_);
  return messages;
}

}  // namespace roundel::agent
