#include "runtime/agent/client.h"

#include <algorithm>

#include "collectives/wait/quiet_thread.h"
#include "common/concat.h"
#include "common/failure.h"
#include "runtime/agent/activity_report.h"
#include "runtime/printable.h"

namespace roundel::runtime {

using collectives::Interrupted;

AgentClient::AgentClient(const std::string& address, const std::string& key, const Progress& progress)
    : connection_(address), roster_(join(key, progress)) {}

Roster AgentClient::join(const std::string& key, const Progress& progress) {
  FromWorker request = message(roundel_wire_FromWorker_join_tag);
  request.has_generation = false;
  request.body.join.protocol = roundel_wire_WorkerProtocol_WORKER_PROTOCOL_CURRENT;
  set_text(request.body.join.key, printable(key, sizeof request.body.join.key - 1));
  request.body.join.has_progress = true;
  request.body.join.progress = {progress.keeps_state,
                                true,
                                {progress.commit.epoch, progress.commit.counter},
                                progress.commit.sequence,
                                progress.steps_lost};
  connection_.send(request);

  while (std::optional<Incoming> answer = connection_.receive()) {
    const roundel_wire_ToWorker& reply = answer->message;
    if (reply.which_body == roundel_wire_ToWorker_refusal_tag) {
      if (reply.body.refusal.dismissed) throw Failure(Failure::Kind::kDismissed, reply.body.refusal.reason);
      throw Failure(Failure::Kind::kAborted, concat("cannot join the job: ", reply.body.refusal.reason));
    }
    if (reply.which_body != roundel_wire_ToWorker_ring_tag) continue;
    generation_ = reply.generation;
    const roundel_wire_Ring& ring = reply.body.ring;
    pulse_interval_ = std::chrono::milliseconds(ring.pulse_ms);
    link_timeout_ = ring.link_timeout_ms == 0 ? Provider::link_timeout()
                                              : std::chrono::milliseconds(ring.link_timeout_ms);
    return {std::move(answer->hosts), static_cast<int>(ring.rank), static_cast<int>(ring.local_rank),
            static_cast<int>(ring.workers_on_machine)};
  }
  throw Failure(Failure::Kind::kAborted, "cannot join the job: this host's agent closed the connection");
}

void AgentClient::start(Fate& fate, std::function<Activity()> observe) {
  listener_ = collectives::start_quiet_thread(
      "roundel-agent", [this, &fate, observe = std::move(observe)] { listen(fate, observe); });
}

void AgentClient::report_resumed(uint64_t sequence, bool from_disk) {
  FromWorker notice = message(roundel_wire_FromWorker_resumed_tag);
  notice.body.resumed = {sequence, from_disk};
  connection_.send(notice);
}

void AgentClient::stop(bool rejoins) {
  if (!listener_.joinable()) return;
  FromWorker last = message(roundel_wire_FromWorker_pulse_tag);
  last.body.pulse.rejoins = true;
  if (rejoins) connection_.send(last);
  connection_.close();
  listener_.join();
}

void AgentClient::listen(Fate& fate, std::function<Activity()> observe) {
  ActivityReporter reporter(std::move(observe), [this](const roundel_wire_Activity& activity) {
    FromWorker report = message(roundel_wire_FromWorker_activity_tag);
    report.body.activity = activity;
    connection_.send(report);
  });
  Clock::time_point next_look = Clock::now() + ActivityReporter::kInterval;
  Clock::time_point next_pulse = pulse_interval_.count() == 0 ? Clock::time_point::max() : Clock::now();
  const auto pulse_if_due = [&] {
    if (Clock::now() < next_pulse) return;
    connection_.send(message(roundel_wire_FromWorker_pulse_tag));
    next_pulse = Clock::now() + pulse_interval_;
  };
  const auto look_until_readable = [&] {
    for (pulse_if_due(); !connection_.await_message(std::min(next_look, next_pulse)); pulse_if_due()) {
      if (Clock::now() < next_look) continue;
      reporter.look();
      next_look = Clock::now() + ActivityReporter::kInterval;
    }
    return connection_.receive();
  };

  std::string cause = "the agent closed it";
  try {
    while (std::optional<Incoming> incoming = look_until_readable()) {
      const roundel_wire_ToWorker& received = incoming->message;
      if (received.generation.epoch != generation_.epoch ||
          received.generation.counter != generation_.counter) {
        continue;
      }
      if (received.which_body == roundel_wire_ToWorker_abort_tag) {
        const roundel_wire_Abort& abort = received.body.abort;
        fate.on_departure(static_cast<int>(abort.rank), abort.reason, abort.orderly);
      } else if (received.which_body == roundel_wire_ToWorker_inquiry_tag) {
        reporter.answer(received.body.inquiry.number);
      } else if (received.which_body == roundel_wire_ToWorker_change_tag) {
        change_pending_ = true;
      } else {
        file_answer(*incoming);
      }
    }
  } catch (const std::exception& error) {
    cause = error.what();
  }
  fate.on_fault(concat(roster_.describe(roster_.rank()), " lost the connection to its agent: ", cause));
}

void AgentClient::file_answer(Incoming& incoming) {
  const roundel_wire_ToWorker& received = incoming.message;
  const std::lock_guard lock(mutex_);
  if (received.which_body == roundel_wire_ToWorker_grant_tag) {
    grants_[received.body.grant.request] = {std::move(incoming.descriptor), received.body.grant.error};
  } else if (received.which_body == roundel_wire_ToWorker_id_tag) {
    const roundel_wire_Id& id = received.body.id;
    ids_.try_emplace(id.key, reinterpret_cast<const char*>(id.value.bytes), id.value.size);
  }
  answered_.notify_all();
}

void AgentClient::interrupt() {
  const std::lock_guard lock(mutex_);
  interrupted_ = true;
  answered_.notify_all();
}

FromWorker AgentClient::message(pb_size_t body) const {
  FromWorker blank;
  // Initialisation with braces would clear only the first member of the union.
  std::fill_n(reinterpret_cast<char*>(&blank), sizeof blank, 0);
  blank.has_generation = true;
  blank.generation = generation_;
  blank.which_body = body;
  return blank;
}

void AgentClient::leave(Fate::Cause cause, const std::string& reason) {
  FromWorker notice = message(roundel_wire_FromWorker_leave_tag);
  roundel_wire_Leave& leave = notice.body.leave;
  if (cause == Fate::Cause::kConsequence) leave.cause = roundel_wire_Leave_Cause_CONSEQUENCE;
  if (cause == Fate::Cause::kFault) leave.cause = roundel_wire_Leave_Cause_FAULT;
  set_text(leave.reason, printable(reason, sizeof leave.reason - 1));
  connection_.send(notice);
}

void AgentClient::report_gpu(std::chrono::milliseconds abort_time) {
  FromWorker notice = message(roundel_wire_FromWorker_uses_gpu_tag);
  notice.body.uses_gpu.abort_ms = static_cast<uint32_t>(std::min<int64_t>(abort_time.count(), UINT32_MAX));
  connection_.send(notice);
}

void AgentClient::report_stuck() { connection_.send(message(roundel_wire_FromWorker_stuck_tag)); }

AgentClient::Grant AgentClient::await_grant(uint64_t request) {
  std::unique_lock lock(mutex_);
  answered_.wait(lock, [&] { return interrupted_ || grants_.contains(request); });
  auto entry = grants_.extract(request);
  if (!entry) throw Interrupted();
  return std::move(entry.mapped());
}

Fd AgentClient::memory_file(const std::string& label, size_t bytes, int users) {
  FromWorker request = message(roundel_wire_FromWorker_segment_tag);
  request.body.segment.request = ++requests_;
  set_text(request.body.segment.label, label);
  request.body.segment.bytes = bytes;
  request.body.segment.users = users;
  connection_.send(request);
  Grant grant = await_grant(request.body.segment.request);
  if (!grant.descriptor) {
    throw Failure(Failure::Kind::kSystem,
                  concat("cannot get ", bytes, " bytes of shared memory: ", grant.error));
  }
  return std::move(grant.descriptor);
}

std::vector<Fd> AgentClient::links(const std::string& label, std::span<const int> ranks) {
  const uint64_t first = requests_.fetch_add(ranks.size()) + 1;
  FromWorker request = message(roundel_wire_FromWorker_link_tag);
  set_text(request.body.link.label, label);
  for (size_t i = 0; i < ranks.size(); ++i) {
    request.body.link.request = first + i;
    request.body.link.peer = ranks[i];
    connection_.send(request);
  }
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
  FromWorker notice = message(roundel_wire_FromWorker_publish_id_tag);
  roundel_wire_Id& id = notice.body.publish_id;
  set_text(id.key, key);
  id.value.size = value.copy(reinterpret_cast<char*>(id.value.bytes), sizeof id.value.bytes);
  connection_.send(notice);
}

std::string AgentClient::fetch_id(const std::string& key) {
  FromWorker request = message(roundel_wire_FromWorker_fetch_id_tag);
  set_text(request.body.fetch_id.key, key);
  connection_.send(request);
  std::unique_lock lock(mutex_);
  answered_.wait(lock, [&] { return interrupted_ || ids_.contains(key); });
  const auto found = ids_.find(key);
  if (found == ids_.end()) throw Interrupted();
  return found->second;
}

}  // namespace roundel::runtime
