#include "launcher/job/takeover.h"

namespace roundel::launcher {

void Takeover::begin() {
  quorum_.emplace(commands_.epoch(), commands_.timing().host_timeout, commands_.timing().silence_limit);
}

void Takeover::hear(uint32_t host, const std::optional<wire::SessionSnapshot>& snapshot) {
  if (!quorum_ && phase_ != JobPhase::kStarting) {
    if (snapshot.value().token() != commands_.token())
      callbacks_.warn(hosts_[host].name +
                      " has answered too late for its workers to be taken over; they are ended");
    return fleet_.send(host, commands_.adopt(nullptr));
  }
  if (!quorum_) {
    event::Reconsidered again;
    for (uint32_t other = 0; other < fleet_.size(); ++other) {
      if (other != host && fleet_.is_connected(other)) again.hosts.push_back(other);
    }
    callbacks_.feed(again);
    begin();
  }
  quorum_->hear(host, {hosts_[host].name, snapshot}, steady_now());
  if (quorum_->heard_of() >= fleet_.size()) try_to_decide();
}

void Takeover::forget(uint32_t host) {
  if (quorum_) quorum_->forget(host, steady_now());
}

void Takeover::try_to_decide() {
  if (!quorum_ || phase_ == JobPhase::kFinished) return;
  const std::optional<TakeoverQuorum::Decision> decision = quorum_->decide(fleet_.size(), steady_now());
  if (!decision) return;
  // Moving the answers leaves them where they are, so the decision stays valid.
  const TakeoverQuorum settled = std::move(*quorum_);
  quorum_.reset();
  commands_.take_charge(decision->inherited.epoch,
                        decision->newest != nullptr ? decision->newest->token() : "");
  if (!decision->remark.empty()) callbacks_.warn(decision->remark);
  if (decision->newest != nullptr) adopt(settled, *decision);
  callbacks_.feed(decision->inherited);
  if (phase_ == JobPhase::kFinished) return;
  for (const auto& [host, answer] : settled.answers()) {
    if (!answer.snapshot) {
      bring_up_.connected(host);
    } else if (!bring_up_.is_prepared(host)) {
      fleet_.send(host, commands_.adopt(nullptr));
    }
  }
}

void Takeover::adopt(const TakeoverQuorum& quorum, const TakeoverQuorum::Decision& decision) {
  std::vector<Host> ring;
  std::map<std::string, std::string> best_addresses;
  for (const wire::Formation::Member& member : decision.newest->formation().members()) {
    const wire::Contact& contact = member.contact();
    ring.push_back({contact.name(), static_cast<uint32_t>(member.slots_size())});
    if (!contact.addresses().empty()) best_addresses[contact.name()] = contact.addresses(0);
  }
  callbacks_.on_adopting(decision.inherited, ring);
  const auto catch_up = std::make_shared<const std::string>(commands_.adopt(decision.newest));
  // The others have the ring already.
  const wire::SessionSnapshot nothing_new;
  const auto go_on = std::make_shared<const std::string>(commands_.adopt(&nothing_new));
  for (const auto& [host, slots] : decision.inherited.hosts) {
    if (hosts_[host].gpu_slots != 0) hosts_.set_slots(host, slots);
    const wire::SessionSnapshot& snapshot = quorum.answers().at(host).snapshot.value();
    bring_up_.adopt(host, snapshot.prepared(), best_addresses[hosts_[host].name]);
    fleet_.send(host, Generation::of(snapshot) < decision.inherited.generation ? catch_up : go_on);
  }
}

}  // namespace roundel::launcher
