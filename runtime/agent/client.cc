#include "runtime/agent/client.h"

#include <algorithm>
#include <utility>

#include "common/failure.h"
#include "common/quiet_thread.h"
#include "runtime/support/printable.h"

namespace roundel::runtime {

using collectives::Interrupted;

AgentClient::AgentClient(const std::string& address, const std::string& key, const Progress& progress)
    : connection_(address), topology_(await_ring(key, progress)) {}

Topology AgentClient::await_ring(const std::string& key, const Progress& progress) {
  Roundel__Wire__Generation voted = ROUNDEL__WIRE__GENERATION__INIT;
  voted.epoch = progress.commit.epoch;
  voted.counter = progress.commit.counter;
  Roundel__Wire__Progress brought = ROUNDEL__WIRE__PROGRESS__INIT;
  brought.keeps_state = progress.keeps_state;
  brought.generation = &voted;
  brought.sequence = progress.commit.sequence;
  brought.steps_lost = progress.steps_lost;
  brought.stage = static_cast<Roundel__Wire__Stage>(progress.stage);
  brought.keeps_ranks = progress.keeps_ranks;
  brought.n_parts = progress.parts.size();
  brought.parts = const_cast<uint32_t*>(progress.parts.data());
  brought.part_count = progress.part_count;
  brought.data_protocol = collectives::kDataProtocol;
  const std::string clean_key = printable(key, kMaxKeyBytes);
  Roundel__Wire__Rendezvous request = ROUNDEL__WIRE__RENDEZVOUS__INIT;
  request.protocol = ROUNDEL__WIRE__WORKER_PROTOCOL__WORKER_PROTOCOL_CURRENT;
  request.key = lend(clean_key);
  request.progress = &brought;
  connection_.send(ROUNDEL__WIRE__FROM_WORKER__BODY_RENDEZVOUS, request);

  while (std::optional<Incoming> answer = connection_.receive()) {
    const ToWorker& reply = *answer->message;
    if (reply.body_case == ROUNDEL__WIRE__TO_WORKER__BODY_REFUSAL) {
      if (reply.refusal->too_early) throw TooEarly();
      if (reply.refusal->dismissed) throw Failure(Failure::Kind::kDismissed, reply.refusal->reason);
      throw Failure(Failure::Kind::kAborted, "cannot join the job: ", reply.refusal->reason);
    }
    if (reply.body_case != ROUNDEL__WIRE__TO_WORKER__BODY_RING || reply.generation == nullptr) continue;
    generation_.epoch = reply.generation->epoch;
    generation_.counter = reply.generation->counter;
    const Roundel__Wire__Ring& ring = *reply.ring;
    heartbeat_interval_ = std::chrono::milliseconds(ring.heartbeat_ms);
    link_timeout_ = ring.link_timeout_ms == 0 ? Provider::link_timeout()
                                              : std::chrono::milliseconds(ring.link_timeout_ms);
    return {std::move(answer->hosts), static_cast<int>(ring.rank), static_cast<int>(ring.local_rank),
            static_cast<int>(ring.workers_on_machine)};
  }
  throw Failure(Failure::Kind::kAborted, "cannot join the job: this host's agent closed the connection");
}

void AgentClient::start(AbortState& abort_state, std::function<Activity()> observe) {
  listener_ = start_quiet_thread(
      "roundel-agent", [this, &abort_state, observe = std::move(observe)] { listen(abort_state, observe); });
}

void AgentClient::report_resumed(const Resumption& resumption) {
  Roundel__Wire__Resumed notice = ROUNDEL__WIRE__RESUMED__INIT;
  notice.sequence = resumption.sequence;
  notice.from_disk = resumption.from_disk;
  notice.nccl_ms = resumption.nccl_time.count();
  notice.keeps_ranks = resumption.keeps_ranks;
  send(ROUNDEL__WIRE__FROM_WORKER__BODY_RESUMED, notice);
}

void AgentClient::heartbeat(bool rejoins) {
  Roundel__Wire__Heartbeat notice = ROUNDEL__WIRE__HEARTBEAT__INIT;
  notice.rejoins = rejoins;
  send(ROUNDEL__WIRE__FROM_WORKER__BODY_HEARTBEAT, notice);
}

void AgentClient::stop(bool rejoins) {
  if (!listener_.joinable()) return;
  if (rejoins) heartbeat(true);
  connection_.close();
  listener_.join();
}

void AgentClient::listen(AbortState& abort_state, std::function<Activity()> observe) {
  ActivityReporter reporter(std::move(observe), variables_, [this](Roundel__Wire__Activity& activity) {
    send(ROUNDEL__WIRE__FROM_WORKER__BODY_ACTIVITY, activity);
  });
  Clock::time_point next_look = Clock::now() + ActivityReporter::kInterval;
  Clock::time_point next_heartbeat =
      heartbeat_interval_.count() == 0 ? Clock::time_point::max() : Clock::now();
  const auto heartbeat_if_due = [&] {
    if (Clock::now() < next_heartbeat) return;
    heartbeat(false);
    next_heartbeat = Clock::now() + heartbeat_interval_;
  };
  const auto look_until_readable = [&] {
    for (heartbeat_if_due(); !connection_.await_message(std::min(next_look, next_heartbeat));
         heartbeat_if_due()) {
      if (Clock::now() < next_look) continue;
      if (const std::string title = reporter.look(); !title.empty() && !abort_state.ended())
        abort_state.on_fault(
            concat(topology_.describe(topology_.rank()), " has reached the timeout of ", title));
      next_look = Clock::now() + ActivityReporter::kInterval;
    }
    return connection_.receive();
  };

  std::string cause = "the agent closed it";
  try {
    while (std::optional<Incoming> incoming = look_until_readable()) {
      const ToWorker& received = *incoming->message;
      if (received.generation == nullptr || received.generation->epoch != generation_.epoch ||
          received.generation->counter != generation_.counter) {
        continue;
      }
      if (received.body_case == ROUNDEL__WIRE__TO_WORKER__BODY_ABORT) {
        const Roundel__Wire__Abort& abort = *received.abort;
        abort_state.on_departure(static_cast<int>(abort.rank), abort.reason, abort.orderly != 0);
      } else if (received.body_case == ROUNDEL__WIRE__TO_WORKER__BODY_INQUIRY) {
        const Roundel__Wire__Inquiry& inquiry = *received.inquiry;
        if (inquiry.number != 0) {
          reporter.answer(inquiry.number);
        } else if (std::cmp_equal(inquiry.rank, topology_.rank())) {
          abort_state.on_fault(inquiry.finding);
        }
      } else if (received.body_case == ROUNDEL__WIRE__TO_WORKER__BODY_CHANGE) {
        change_pending_ = true;
      } else {
        file_answer(*incoming);
      }
    }
  } catch (const std::exception& error) {
    cause = error.what();
  }
  abort_state.on_fault(
      concat(topology_.describe(topology_.rank()), " lost the connection to its agent: ", cause));
}

void AgentClient::file_answer(Incoming& incoming) {
  const ToWorker& received = *incoming.message;
  const std::lock_guard lock(mutex_);
  if (received.body_case == ROUNDEL__WIRE__TO_WORKER__BODY_GRANT) {
    if (const auto asker = link_callbacks_.extract(received.grant->request))
      return asker.mapped()(std::move(incoming.descriptor), received.grant->error);
    grants_[received.grant->request] = {std::move(incoming.descriptor), received.grant->error};
  } else if (received.body_case == ROUNDEL__WIRE__TO_WORKER__BODY_ID) {
    const ProtobufCBinaryData& value = received.id->value;
    ids_.try_emplace(received.id->key, value.data, value.data + value.len);
  }
  answered_.notify_all();
}

void AgentClient::interrupt() {
  const std::lock_guard lock(mutex_);
  interrupted_ = true;
  answered_.notify_all();
}

void AgentClient::leave(const AbortState::Departure& departure) {
  const std::string clean_reason = printable(departure.reason, kMaxReasonBytes);
  Roundel__Wire__Leave notice = ROUNDEL__WIRE__LEAVE__INIT;
  notice.cause = static_cast<Roundel__Wire__Leave__Cause>(departure.cause);
  auto peer = static_cast<uint32_t>(departure.peer.value_or(0));
  notice.n_peers = departure.peer ? 1 : 0;
  notice.peers = &peer;
  notice.reason = lend(clean_reason);
  send(ROUNDEL__WIRE__FROM_WORKER__BODY_LEAVE, notice);
}

void AgentClient::report_gpu(std::chrono::milliseconds abort_time) {
  Roundel__Wire__UsesGpu notice = ROUNDEL__WIRE__USES_GPU__INIT;
  notice.abort_ms = static_cast<uint32_t>(std::min<int64_t>(abort_time.count(), UINT32_MAX));
  send(ROUNDEL__WIRE__FROM_WORKER__BODY_USES_GPU, notice);
}

void AgentClient::report_stuck(bool has_aborted) {
  Roundel__Wire__Stuck notice = ROUNDEL__WIRE__STUCK__INIT;
  notice.is_held = !has_aborted;
  send(ROUNDEL__WIRE__FROM_WORKER__BODY_STUCK, notice);
}

AgentClient::Grant AgentClient::await_grant(uint64_t request) {
  std::unique_lock lock(mutex_);
  answered_.wait(lock, [&] { return interrupted_ || grants_.contains(request); });
  auto entry = grants_.extract(request);
  if (!entry) throw Interrupted();
  return std::move(entry.mapped());
}

Fd AgentClient::memory_file(const std::string& label, size_t bytes, int users) {
  Roundel__Wire__SegmentRequest request = ROUNDEL__WIRE__SEGMENT_REQUEST__INIT;
  request.request = ++requests_;
  request.label = lend(label);
  request.bytes = bytes;
  request.users = users;
  send(ROUNDEL__WIRE__FROM_WORKER__BODY_SEGMENT, request);
  Grant grant = await_grant(request.request);
  if (!grant.descriptor)
    throw Failure(Failure::Kind::kSystem, "cannot get ", bytes, " bytes of shared memory: ", grant.error);
  return std::move(grant.descriptor);
}

void AgentClient::ask_for_link(uint64_t number, const std::string& label, int rank) {
  Roundel__Wire__LinkRequest request = ROUNDEL__WIRE__LINK_REQUEST__INIT;
  request.request = number;
  request.label = lend(label);
  request.peer = rank;
  send(ROUNDEL__WIRE__FROM_WORKER__BODY_LINK, request);
}

void AgentClient::request_link(const std::string& label, int rank, OnLink on_link) {
  const uint64_t number = ++requests_;
  {
    const std::lock_guard lock(mutex_);
    link_callbacks_[number] = std::move(on_link);
  }
  ask_for_link(number, label, rank);
}

std::vector<Fd> AgentClient::links(const std::string& label, std::span<const int> ranks) {
  const uint64_t first = requests_.fetch_add(ranks.size()) + 1;
  for (size_t i = 0; i < ranks.size(); ++i) ask_for_link(first + i, label, ranks[i]);
  std::vector<Fd> sockets;
  for (size_t i = 0; i < ranks.size(); ++i) {
    Grant grant = await_grant(first + i);
    if (!grant.descriptor) {
      // The other links stay open until the generation ends, or their peers might report a fault before us.
      const std::lock_guard lock(mutex_);
      for (size_t good = 0; good < i; ++good) grants_[first + good].descriptor = std::move(sockets[good]);
      throw Interrupted(ranks[i], grant.error);
    }
    sockets.push_back(std::move(grant.descriptor));
  }
  return sockets;
}

void AgentClient::publish_id(const std::string& key, std::string_view value) {
  std::vector<uint8_t> bytes(value.begin(), value.end());
  Roundel__Wire__Id id = ROUNDEL__WIRE__ID__INIT;
  id.key = lend(key);
  id.value = {bytes.size(), bytes.data()};
  send(ROUNDEL__WIRE__FROM_WORKER__BODY_PUBLISH_ID, id);
}

std::string AgentClient::fetch_id(const std::string& key) {
  Roundel__Wire__IdRequest request = ROUNDEL__WIRE__ID_REQUEST__INIT;
  request.key = lend(key);
  send(ROUNDEL__WIRE__FROM_WORKER__BODY_FETCH_ID, request);
  std::unique_lock lock(mutex_);
  answered_.wait(lock, [&] { return interrupted_ || ids_.contains(key); });
  const auto found = ids_.find(key);
  if (found == ids_.end()) throw Interrupted();
  return found->second;
}

}  // namespace roundel::runtime
