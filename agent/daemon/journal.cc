#include "agent/daemon/journal.h"

#include <algorithm>

#include "control/protocol.h"

namespace roundel::agent {

void Journal::note(const wire::ToAgent& order) {
  if (order.has_setup()) {
    name_ = order.setup().name();
    tenure_.set_token(order.setup().token());
  }
  if (order.has_start()) tenure_.set_slots(order.start().slots());
  for (const wire::Start::Worker& started : order.start().workers()) {
    wire::Tenure::Worker& facts = (workers_[started.slot()] = {}).facts;
    facts.set_slot(started.slot());
    facts.set_tag(started.rank());
    facts.set_batch(order.start().batch());
  }
  if (order.has_dismiss()) workers_[order.dismiss().slot()].facts.set_is_dismissed(true);
  if (order.has_formation() && Generation::of(order) > Generation::of(tenure_)) form(order);
  if (order.has_id()) awaited_.erase(order.id().key());
}

void Journal::form(const wire::ToAgent& order) {
  Generation::of(order).stamp(tenure_);
  *tenure_.mutable_formation() = order.formation();
  published_.clear();
  awaited_.clear();
  for (auto& [slot, worker] : workers_) {
    worker.facts.set_is_member(false);
    worker.left.reset();
  }
  for (const wire::Formation::Member& member : order.formation().members()) {
    if (member.contact().name() != name_) continue;
    for (const uint32_t slot : member.slots()) {
      workers_[slot].facts.set_is_member(true);
      workers_[slot].joined.reset();
    }
  }
}

void Journal::note(const wire::FromAgent& message) {
  if (message.has_prepared()) *tenure_.mutable_prepared() = message.prepared();
  if (message.has_draining()) draining_ = message;
  if (message.has_fault()) fault_ = message;
  if (message.has_publish_id()) published_.try_emplace(message.publish_id().key(), message);
  if (message.has_fetch_id()) awaited_[message.fetch_id().key()] = message;
  if (message.has_joined()) workers_[message.joined().slot()].joined = message;
  if (message.has_left()) {
    Worker& worker = workers_[message.left().slot()];
    worker.joined.reset();
    if (message.has_generation()) worker.left = message;
  }
  if (message.has_ended()) {
    Worker& worker = workers_[message.ended().slot()];
    worker.joined.reset();
    worker.ended = message;
    worker.facts.set_has_ended(true);
  }
}

bool Journal::has_members() const {
  return std::ranges::any_of(workers_, [](const auto& entry) { return entry.second.facts.is_member(); });
}

bool Journal::has_succeeded() const {
  return has_members() && !draining_ && std::ranges::all_of(workers_, [](const auto& entry) {
           const auto& [facts, left, joined, ended] = entry.second;
           if (!facts.is_member()) return true;
           return ended && ended->ended().status() == 0 && !ended->ended().stopped() && !facts.is_dismissed();
         });
}

wire::Tenure Journal::describe() const {
  wire::Tenure tenure = tenure_;
  for (const auto& [slot, worker] : workers_) *tenure.add_workers() = worker.facts;
  return tenure;
}

std::vector<wire::FromAgent> Journal::replay() const {
  std::vector<wire::FromAgent> messages;
  const auto add = [&](const std::optional<wire::FromAgent>& message) {
    if (message) messages.push_back(*message);
  };
  add(draining_);
  for (const auto& [key, message] : published_) add(message);
  for (const auto& [key, message] : awaited_) add(message);
  for (const auto& [slot, worker] : workers_) {
    add(worker.left);
    add(worker.joined);
    add(worker.ended);
  }
  add(fault_);
  return messages;
}

}  // namespace roundel::agent
