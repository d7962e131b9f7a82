// The part of Job that turns what agents say into events.
#include "common/concat.h"
#include "common/failure.h"
#include "launcher/cli/request.h"
#include "launcher/job/job.h"
#include "launcher/job/news.h"

namespace roundel::launcher {

void Job::connected(uint32_t host) {
  log(concat("reached the agent on ", name(host)));
  feed(event::Heard{host});
  if (elapsed_) return;
  // Its last Finish may have reached an agent that was not ready.
  if (finished_) return fleet_.send(host, Orders::finish(&membership_.verdict()));
  if (succession_) {
    succession_->hear(host, {name(host)}, now());
    if (succession_->heard_of() >= fleet_.size()) settle_succession();
    return;
  }
  if (recruiter_) return recruiter_->connected(host);
  if (census_.awaits(host)) return fleet_.send(host, orders_.setup(host, Orders::Purpose::kCount));
  if (!census_.is_complete()) return;
  if (!options_.runs_in_pods()) return fleet_.send(host, orders_.setup(host));
  // Then a fault of one pod finds all others there to be told of it.
  if (++connected_ < fleet_.size()) return;
  for (uint32_t each = 0; each < fleet_.size(); ++each) fleet_.send(each, orders_.setup(each));
}

void Job::hear(uint32_t host, const wire::FromAgent& message) {
  if (elapsed_) return;
  feed(event::Heard{host});
  if (recruiter_) recruiter_->heard(host);
  const Generation generation = Generation::of(message);
  switch (message.body_case()) {
    case wire::FromAgent::kRejection:
      if (message.rejection().kind() == wire::Rejection::SUPERSEDED)
        return step_aside(message.rejection().reason());
      return feed(event::Fault{.reason = message.rejection().reason(), .host = host, .is_final = true});
    case wire::FromAgent::kWelcome: return found(host, message.welcome().tenure());
    case wire::FromAgent::kInventory: return counted(host, message.inventory());
    case wire::FromAgent::kRemark:
      return log(message.remark().text(),
                 message.remark().is_warning() ? LogLevel::kWarning : LogLevel::kInfo);
    case wire::FromAgent::kPrepared: return prepared(host, message.prepared());
    case wire::FromAgent::kProbed: return probed(host, message.probed());
    case wire::FromAgent::kJoined:
      set_joining({host, message.joined().slot()}, true);
      return feed(joined_event(host, message.joined()));
    case wire::FromAgent::kResumed:
      return feed(event::Resumed{generation, message.resumed().sequence(), message.resumed().from_disk(),
                                 message.resumed().nccl_ms()});
    case wire::FromAgent::kDraining: return feed(event::HostDraining{host});
    case wire::FromAgent::kActivity: {
      const wire::RankActivity& news = message.activity();
      if (generation != generation_) return;
      if (news.activity().inquiry() == Monitor::kInquiry) return monitor_.hear(news.rank(), news.activity());
      return stalls_.hear(news.rank(), news.activity());
    }
    case wire::FromAgent::kLeft: {
      const wire::Left& left = message.left();
      set_joining({host, left.slot()}, false);
      return feed(left_event(host, generation, left));
    }
    case wire::FromAgent::kEnded: {
      const wire::Ended& ended = message.ended();
      log(ended.reason());
      // Nobody waits for it, so it must not be reported as missing.
      if (recruiter_) set_joining({host, ended.slot()}, true);
      return feed(ended_event(host, ended));
    }
    case wire::FromAgent::kPublishId: {
      const wire::Id& id = message.publish_id();
      for (const uint32_t waiting : ids_.publish(generation, id.key(), id.value())) {
        fleet_.send(waiting, Orders::id(generation, id.key(), id.value()));
      }
      return;
    }
    case wire::FromAgent::kFetchId: {
      const std::string& key = message.fetch_id().key();
      if (const auto value = ids_.fetch(generation, key, host))
        fleet_.send(host, Orders::id(generation, key, *value));
      return;
    }
    case wire::FromAgent::kFault: return feed(event::Fault{.reason = message.fault().reason(), .host = host});
    case wire::FromAgent::kInputTaken:
      if (input_) input_->acknowledge();
      return;
    case wire::FromAgent::kFindings:
    case wire::FromAgent::kLinkTested:
    case wire::FromAgent::BODY_NOT_SET: return;
  }
}

void Job::show(wire::OutputChunk& chunk, Callback done) {
  recent_.note(chunk.rank(), chunk.is_stderr(), chunk.data(), now());
  transcript_.show(chunk.rank(), chunk.is_stderr(), std::move(*chunk.mutable_data()), std::move(done));
}

void Job::counted(uint32_t host, const wire::Inventory& inventory) {
  if (recruiter_) return recruiter_->counted(host, inventory);
  if (!census_.awaits(host)) return;
  if (!inventory.fault().empty())
    return feed(event::Fault{.reason = Census::explain(name(host), inventory.fault()), .host = host});
  log(concat("visible GPUs on ", name(host), ": ", inventory.visible_size()));
  census_.enter(host, inventory.visible_size());
  if (!census_.is_complete()) return;
  try {
    options_.hosts = census_.settle();
  } catch (const Failure& failure) {
    return feed(event::Fault{failure.what(), kUsageStatus});
  }
  if (const std::string warning = census_.warning(); !warning.empty()) log(warning, LogLevel::kWarning);
  place_workers();
}

// Makes anew whatever was made for the hosts as they were listed.
void Job::place_workers() {
  const std::vector<Host>& hosts = options_.hosts;
  fleet_.keep_first(hosts.size());
  routes_.resize(hosts.size());
  log_files_ = LogFiles(options_.output.directory, count_workers(options_));
  addresses_ = AddressBook(hosts.size());
  orders_.place_again();
  event::Settled settled;
  for (const Host& host : hosts) settled.slots.push_back(host.slots);
  feed(settled);
  for (uint32_t host = 0; host < fleet_.size(); ++host) fleet_.send(host, orders_.setup(host));
}

void Job::enter_host(uint32_t host, const wire::Prepared& prepared) {
  const bool is_first_time = addresses_[host].addresses.empty();
  addresses_.enter(host, address_entry(prepared));
  const std::string& machine = prepared.machine().empty() ? name(host) : prepared.machine();
  for (const wire::Prepared::CorePool& pool : prepared.core_pools()) {
    if (is_first_time) cores_.enter(host, options_.hosts[host].slots, machine + pool.id(), pool.cores());
  }
  prepared_hosts_.insert(host);
}

void Job::prepared(uint32_t host, const wire::Prepared& prepared) {
  enter_host(host, prepared);
  if (recruiter_) return recruiter_->prepared(host);
  if (!orders_.spans_machines()) return feed(event::HostReady{host});
  if (prepared_hosts_.size() < fleet_.size()) return;
  for (uint32_t each = 0; each < fleet_.size(); ++each)
    fleet_.send(each, orders_.probe(addresses_.probe_targets(each)));
}

// NCCL reads its interface once for the life of a process.
void Job::check_guessed_interface(uint32_t prober, const wire::Contact& target) {
  if (target.addresses().empty()) return;
  const auto guess = guessed_interfaces_.extract(target.host());
  if (!guess) return;
  std::string reached;
  for (const auto& [address, interface] : addresses_[target.host()].interfaces) {
    if (std::ranges::count(target.addresses(), address) == 0) continue;
    if (interface == guess.mapped()) return;
    reached = interface;
  }
  log(concat(name(prober), " reaches ", target.name(), " at ", reached, " but not at ", guess.mapped(),
             ", which NCCL is given in the workers that started there alone. If the job uses GPUs, start it "
             "with "
             "--network-interfaces"),
      LogLevel::kWarning);
}

void Job::probed(uint32_t host, const wire::Probed& probed) {
  for (const wire::Contact& target : probed.targets()) {
    // An earlier launcher has asked, which had other numbers for the hosts.
    if (target.host() >= options_.hosts.size() || target.name() != name(target.host())) return;
    check_guessed_interface(host, target);
    addresses_.confirm(target.host(), {target.addresses().begin(), target.addresses().end()});
    for (const std::string& address : target.addresses()) {
      log(concat(name(host), " reaches ", name(target.host()), " at ", address));
    }
  }
  if (recruiter_) return recruiter_->probed(host, probed);
  feed(event::HostReady{host});
}

void Job::set_joining(WorkerId worker, bool joining) {
  if (const auto rank = membership_.rank_of(worker)) stalls_.set_joining(*rank, joining);
}

void Job::found(uint32_t host, const wire::Tenure& tenure) {
  if (!succession_ && (started_ || finished_)) {
    if (tenure.token() != orders_.token())
      perform(action::Note{
          concat(name(host), " has answered too late for its workers to be taken over; they are ended")});
    return fleet_.send(host, orders_.adopt(nullptr));
  }
  if (!succession_) {
    event::Reconsidered again;
    for (uint32_t other = 0; other < fleet_.size(); ++other) {
      if (other != host && fleet_.is_connected(other)) again.hosts.push_back(other);
    }
    feed(again);
    succession_.emplace(orders_.epoch(), timing_.host_timeout, timing_.silence_limit);
  }
  succession_->hear(host, {name(host), tenure}, now());
  if (succession_->heard_of() >= fleet_.size()) settle_succession();
}

void Job::settle_succession() {
  const std::optional<Succession::Decision> decision = succession_->decide(fleet_.size(), now());
  if (!decision || finished_) return;
  // Moving the answers leaves them where they are, so the decision stays valid.
  const Succession settled = std::move(*succession_);
  succession_.reset();
  orders_.take_charge(decision->inherited.epoch,
                      decision->newest != nullptr ? decision->newest->token() : "");
  if (!decision->remark.empty()) perform(action::Note{decision->remark});
  if (decision->newest != nullptr) take_over(settled, *decision);
  feed(decision->inherited);
  if (finished_) return;
  for (const auto& [host, answer] : settled.answers()) {
    if (!answer.tenure) {
      recruiter_->connected(host);
    } else if (!prepared_hosts_.contains(host)) {
      fleet_.send(host, orders_.adopt(nullptr));
    }
  }
}

void Job::take_over(const Succession& succession, const Succession::Decision& decision) {
  std::vector<Host> ring;
  std::map<std::string, std::string> best_addresses;
  for (const wire::Formation::Member& member : decision.newest->formation().members()) {
    const wire::Contact& contact = member.contact();
    ring.push_back({contact.name(), static_cast<uint32_t>(member.slots_size())});
    if (!contact.addresses().empty()) best_addresses[contact.name()] = contact.addresses(0);
  }
  note_ring(ring);
  begin(decision.inherited.generation);
  started_ = true;
  uint32_t highest_tag = 0;
  for (const event::Inherited::Worker& worker : decision.inherited.workers)
    highest_tag = std::max(highest_tag, worker.tag);
  open_log_files(highest_tag);
  const auto order = std::make_shared<const std::string>(orders_.adopt(decision.newest));
  for (const auto& [host, slots] : decision.inherited.hosts) {
    if (options_.hosts[host].gpu_slots != 0) options_.hosts[host].slots = slots;
    enter_host(host, succession.answers().at(host).tenure.value().prepared());
    addresses_.confirm(host, {best_addresses[name(host)]});
    recruiter_->adopt(host);
    fleet_.send(host, order);
  }
}

}  // namespace roundel::launcher
