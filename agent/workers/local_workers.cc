#include "agent/workers/local_workers.h"

#include "common/failure.h"

namespace roundel::agent {
namespace {

// A dying process closes its socket just before its status can be had. Waiting for that lets the peers'
// errors say "was killed by SIGKILL" and not merely "left".
constexpr Duration kStatusWait{250};

// For a worker that is stuck on its GPU to report its error and exit.
constexpr Duration kTimeToExit{5000};

constexpr Duration kLookInterval{40};
constexpr int kLooksPerStopCheck = 10;
constexpr int kHeartbeatsPerTimeout = 8;

// From worker.proto.
constexpr size_t kMaxReasonBytes = 2047;

/// Fits a sentence of our own, which may quote a path in any encoding, into a `string` field.
std::string as_reason(std::string text) {
  if (text.size() > kMaxReasonBytes) text.resize(kMaxReasonBytes);
  for (char& letter : text) {
    if ((letter & 0x80) != 0) letter = '?';
  }
  return text;
}

bool is_orderly(const wire::Leave& leave) {
  return leave.cause() == wire::Leave::CHOICE || leave.cause() == wire::Leave::CONSEQUENCE;
}

wire::Leave fault(const std::string& reason) {
  wire::Leave leave;
  leave.set_cause(wire::Leave::FAULT);
  leave.set_reason(as_reason(reason));
  return leave;
}

}  // namespace

LocalWorkers::LocalWorkers(EventLoop& loop, std::string own_name, Links* links, ToLauncher to_launcher,
                           Kill kill)
    : loop_(loop),
      own_name_(std::move(own_name)),
      links_(links),
      to_launcher_(std::move(to_launcher)),
      kill_(std::move(kill)),
      listener_(loop, [this](uint32_t id, const wire::FromWorker& first, std::shared_ptr<Connection> caller) {
        first.has_attach() ? channels_.attach(id, caller) : arrive(id, first.rendezvous(), std::move(caller));
      }) {}

void LocalWorkers::set_timeouts(Duration frozen, Duration link) {
  frozen_after_ = frozen;
  link_timeout_ = link;
  if (frozen != Duration(0)) look_for_frozen();
}

// It counts looks and not time, so a pause of the agent itself makes nobody seem frozen.
void LocalWorkers::look_for_frozen() {
  next_look_.start(kLookInterval, [this] { look_for_frozen(); });
  const bool checks_for_stops = ++looks_ % kLooksPerStopCheck == 0;
  for (auto& [id, slot] : slots_) {
    if (slot.standing == Standing::kEnded || !slot.killed_because.empty()) continue;
    if (slot.silence) *slot.silence += kLookInterval;
    if (checks_for_stops) {
      const bool is_still = !slot.silence && channels_.has_stopped_process(id);
      slot.stopped_for = is_still ? slot.stopped_for + kLooksPerStopCheck * kLookInterval : Duration(0);
    }
    if (slot.silence.value_or(slot.stopped_for) <= frozen_after_) continue;
    kill(id, concat("it had been frozen for ", frozen_after_.count() / 1000, " s"));
  }
}

void LocalWorkers::kill(uint32_t id, std::string because) {
  Slot& slot = slots_.at(id);
  slot.silence.reset();
  slot.killed_because = std::move(because);
  kill_(id);
}

void LocalWorkers::evict(uint32_t slot, const std::string& because) {
  if (slots_.at(slot).standing == Standing::kEnded) return;
  slots_.at(slot).kill_timer.start(
      channels_.is_being_inspected(slot) ? ControlChannels::kTimeToAnswer : Duration(0),
      [this, slot, because] { kill(slot, because); });
}

std::vector<std::string> LocalWorkers::expect(uint32_t slot, uint32_t rank, bool is_spare) {
  channels_.end(slot);
  slots_.erase(slot);
  Slot& worker = slots_.try_emplace(slot, loop_).first->second;
  worker.rank = rank;
  if (is_spare) worker.title = concat("the spare in slot ", slot);
  return listener_.invite(slot);
}

void LocalWorkers::end(uint32_t slot, const std::string& how, wire::Ended ended) {
  Slot& worker = slots_.at(slot);
  if (worker.connection) worker.connection->catch_up();
  channels_.end(slot);
  worker.kill_timer.cancel();
  worker.silence.reset();
  const std::string why =
      worker.killed_because.empty() ? "" : ", from its agent, since " + worker.killed_because;
  const std::string reason = as_reason(concat(name_of(worker), ' ', how, why));
  const uint32_t status = ended.status();
  const bool failed = status != 0 && !ended.stopped();
  ended.set_slot(slot);
  ended.set_reason(reason);
  ended.set_aborted(worker.aborted);
  wire::FromAgent message;
  *message.mutable_ended() = std::move(ended);
  to_launcher_(message);

  const bool was_member = std::exchange(worker.standing, Standing::kEnded) == Standing::kMember;
  worker.connection.reset();
  if (services_ && worker.generation == generation_ && (was_member || failed))
    depart(worker, reason, status == 0);
}

bool LocalWorkers::is_member(uint32_t slot) const {
  const Slot& worker = slots_.at(slot);
  return worker.standing == Standing::kMember && worker.connection;
}

bool LocalWorkers::is_inside_runtime(uint32_t slot) const {
  const Slot& worker = slots_.at(slot);
  return worker.standing != Standing::kOutside || worker.has_bad_news;
}

std::vector<uint32_t> LocalWorkers::find_writers() const {
  std::vector<uint32_t> writers;
  for (const auto& [id, slot] : slots_) {
    if (services_ && slot.generation == generation_ && (slot.rank == 0 || keeps_ranks_) &&
        slot.standing != Standing::kEnded)
      writers.push_back(id);
  }
  return writers;
}

void LocalWorkers::form(Generation generation, const wire::Formation& formation, const Bindings& bindings) {
  if (generation <= generation_) return;
  generation_ = generation;
  announced_.clear();
  services_.emplace(
      generation, formation, links_,
      [this](uint32_t id, wire::ToWorker& message, Fd descriptor) {
        send(id, message, std::move(descriptor));
      },
      to_launcher_);

  wire::ToWorker message;
  wire::Ring& ring = *message.mutable_ring();
  ring.set_heartbeat_ms(frozen_after_.count() / kHeartbeatsPerTimeout);
  ring.set_link_timeout_ms(link_timeout_.count());
  std::map<uint32_t, uint32_t> ranks;  // Ours, by slot.
  uint32_t next_rank = 0;
  uint32_t workers_on_machine = 0;
  for (const auto& member : formation.members()) {
    wire::RingHost& host = *ring.add_hosts();
    host.set_name(member.contact().name());
    if (!member.contact().addresses().empty()) host.set_address(member.contact().addresses(0));
    host.set_workers(member.slots_size());
    host.set_rack(member.rack());
    host.set_leaves(member.leaves());
    if (member.contact().name() == own_name_) {
      workers_on_machine = member.workers_on_machine();
      for (int i = 0; i < member.slots_size(); ++i) ranks[member.slots(i)] = next_rank + i;
    }
    next_rank += member.slots_size();
  }

  // A worker may have given up or died while the formation was on its way. The others hear so after their
  // ring.
  std::vector<uint32_t> missing;
  for (const auto& [id, rank] : ranks) {
    Slot& slot = slots_.at(id);
    slot.rank = rank;
    slot.title.clear();
    slot.generation = generation;
    if (slot.standing == Standing::kOutside) missing.push_back(id);
    if (slot.standing == Standing::kEnded) continue;
    slot.standing = Standing::kMember;
    if (slot.connection && frozen_after_ != Duration(0)) slot.silence = Duration(0);
    ring.set_workers_on_machine(bindings.rivals(id, workers_on_machine));
    ring.set_rank(rank);
    ring.set_local_rank(id);
    send(id, message, {});
  }
  for (const uint32_t id : missing) leave(id, {});
}

void LocalWorkers::refuse(uint32_t slot, const std::string& reason, const wire::Refusal& kind) {
  Slot& worker = slots_.at(slot);
  if (worker.standing != Standing::kWaiting) return;
  worker.standing = Standing::kOutside;
  worker.has_bad_news = !kind.too_early();
  WorkerListener::refuse(*std::exchange(worker.connection, nullptr), as_reason(reason), kind);
}

void LocalWorkers::abort(Generation generation, const wire::Abort& abort) {
  if (generation != generation_ || !announced_.emplace(abort.rank(), abort.orderly()).second) return;
  wire::ToWorker message;
  *message.mutable_abort() = abort;
  for (auto& [id, slot] : slots_) {
    if (slot.standing != Standing::kMember || !slot.connection) continue;
    slot.aborted |= !abort.orderly();
    send(id, message, {});
  }
}

void LocalWorkers::learn(Generation generation, const wire::Id& id) {
  if (services_ && generation == generation_) services_->learn(id);
}

void LocalWorkers::tell_members(Generation generation, wire::ToWorker message) {
  if (generation != generation_) return;
  for (const auto& [id, slot] : slots_) send(id, message, {});
}

void LocalWorkers::close(const std::string& reason) {
  closed_because_ = reason;
  channels_.close();
  for (auto& [id, slot] : slots_) {
    refuse(id, reason);
    wire::ToWorker message;
    message.mutable_abort()->set_rank(slot.rank);
    message.mutable_abort()->set_reason(reason);
    send(id, message, {});
  }
}

void LocalWorkers::arrive(uint32_t id, const wire::Rendezvous& request,
                          std::shared_ptr<Connection> connection) {
  Slot& slot = slots_.at(id);
  // The worker may have closed its last connection so recently that the loop has not seen it.
  if (slot.connection) slot.connection->catch_up();
  if (slot.status_wait.pending()) leave(id, {});
  if (!closed_because_.empty()) return WorkerListener::refuse(*connection, closed_because_);
  if (slot.standing == Standing::kEnded) {
    return WorkerListener::refuse(*connection,
                                  concat(name_of(slot), " has ended, and this process is left over from it"));
  }
  if (slot.standing != Standing::kOutside) {
    return WorkerListener::refuse(
        *connection,
        concat(name_of(slot), " has joined already; only one process of a worker may do so at a time"));
  }
  slot.standing = Standing::kWaiting;
  keeps_ranks_ = keeps_ranks_ || request.progress().keeps_ranks();
  slot.has_bad_news = slot.aborted = slot.rejoins = false;
  slot.silence.reset();
  channels_.set_process(id, connection->process());
  slot.connection = std::move(connection);
  slot.connection->receive([this, id](const std::string& bytes) { hear(id, bytes); },
                           [this, id] { hang_up(id); });
  wire::FromAgent message;
  message.mutable_arrived()->set_slot(id);
  *message.mutable_arrived()->mutable_progress() = request.progress();
  to_launcher_(message);
}

void LocalWorkers::hear(uint32_t id, const std::string& bytes) {
  Slot& slot = slots_.at(id);
  try {
    wire::FromWorker message;
    if (!message.ParseFromString(bytes))
      throw Failure(Failure::Kind::kInvalidArgument, "it cannot be decoded");
    if (slot.silence) slot.silence = Duration(0);
    slot.rejoins = slot.rejoins || message.heartbeat().rejoins();
    if (message.has_stuck()) return kill_soon(id, message.stuck().is_held());
    if (message.has_uses_gpu()) slot.abort_time = Duration(message.uses_gpu().abort_ms());
    if (slot.standing == Standing::kOutside && Generation::of(message) == generation_ &&
        message.leave().cause() == wire::Leave::FAULT) {
      return report_left(id, fault(message.leave().reason()), true);
    }
    if (slot.standing != Standing::kMember || Generation::of(message) != generation_) return;
    if (message.has_leave()) return leave(id, message.leave());
    services_->serve(id, slot.rank, message);
  } catch (const Failure& failure) {
    std::exchange(slot.connection, nullptr)->close();
    leave(id, fault(concat(name_of(slot), " sent its agent a bad message: ", failure.what())));
  }
}

void LocalWorkers::kill_soon(uint32_t id, bool is_held) {
  Slot& slot = slots_.at(id);
  if (slot.kill_timer.pending()) return;
  const char* reason = is_held ? "its GPU waits in a collective that has failed" : "NCCL's abort did not end";
  slot.kill_timer.start(kTimeToExit, [this, id, reason] { kill(id, reason); });
}

void LocalWorkers::hang_up(uint32_t id) {
  Slot& slot = slots_.at(id);
  slot.connection.reset();
  if (!slot.rejoins) slot.silence.reset();
  if (slot.standing != Standing::kMember) return leave(id, {});
  slot.status_wait.start(kStatusWait, [this, id] { leave(id, {}); });
}

void LocalWorkers::leave(uint32_t id, const wire::Leave& leave) {
  Slot& slot = slots_.at(id);
  if (slot.standing != Standing::kWaiting && slot.standing != Standing::kMember) return;
  const bool was_member = std::exchange(slot.standing, Standing::kOutside) == Standing::kMember;
  slot.has_bad_news = leave.cause() != wire::Leave::CHOICE;
  wire::Leave worded = leave;
  if (is_orderly(leave) || leave.reason().empty())
    worded.set_reason(
        concat(name_of(slot), slot.has_bad_news ? " left the job after an error" : " left the job"));
  if (worded.reason().size() > kMaxReasonBytes) worded.set_reason(as_reason(worded.reason()));
  report_left(id, worded, was_member);
}

void LocalWorkers::report_left(uint32_t id, const wire::Leave& leave, bool was_member) {
  wire::FromAgent message;
  if (was_member) generation_.stamp(message);
  wire::Left& left = *message.mutable_left();
  left.set_slot(id);
  left.set_cause(leave.cause());
  left.set_reason(leave.reason());
  if (!leave.peers().empty()) left.add_peers(leave.peers(0));
  to_launcher_(message);
  if (was_member) depart(slots_.at(id), leave.reason(), is_orderly(leave));
}

void LocalWorkers::depart(Slot& slot, const std::string& reason, bool orderly) {
  slot.status_wait.cancel();
  services_->abandon(slot.rank);
  wire::Abort departure;
  departure.set_rank(slot.rank);
  departure.set_reason(reason);
  departure.set_orderly(orderly);
  abort(generation_, departure);
}

void LocalWorkers::send(uint32_t id, wire::ToWorker& message, Fd descriptor) {
  const Slot& slot = slots_.at(id);
  if (slot.standing != Standing::kMember || !slot.connection) return;
  generation_.stamp(message);
  slot.connection->send(message.SerializeAsString(), std::move(descriptor));
}

std::string LocalWorkers::name_of(const Slot& slot) const {
  return concat(slot.title.empty() ? concat("rank ", slot.rank) : slot.title, " on ", own_name_);
}

}  // namespace roundel::agent
