#include "launcher/status/monitor.h"

#include <algorithm>
#include <set>
#include <utility>

#include "control/log.h"
#include "proto/status.pb.h"

namespace roundel::launcher {
namespace {

constexpr size_t kMostEvents = 10;
constexpr Duration kTimeToAnswer{2'000};
constexpr Duration kMetricsInterval{1'000};
// Ages count from when a worker first looked, so one that has any has been waiting for a while.
constexpr uint64_t kLongWaitMs = 400;

std::string answer(std::string text, bool is_refusal = false) {
  wire::Answer message;
  message.set_text(std::move(text));
  message.set_is_refusal(is_refusal);
  return message.SerializeAsString();
}

}  // namespace

Monitor::Monitor(EventLoop& loop, Settings settings, const std::vector<Host>& hosts,
                 const Membership& membership, Inspections& inspections, Callbacks callbacks)
    : settings_(std::move(settings)),
      hosts_(hosts),
      membership_(membership),
      inspections_(inspections),
      callbacks_(std::move(callbacks)),
      inquiry_(loop),
      next_update_(loop) {
  try {
    server_.emplace(loop, [this](const std::string& bytes, StatusServer::Respond respond) {
      consider(bytes, std::move(respond));
    });
  } catch (const Failure& failure) {
    log(concat(failure.what(), "; the job goes on without it"), LogLevel::kWarning);
  }
  if (settings_.metrics_address.empty()) return;
  metrics_.emplace(loop, settings_.metrics_address);
  next_update_.start(Duration(0), [this] { keep_metrics(); });
}

void Monitor::begin(Generation generation) {
  figures_.generation = generation.counter;
  readings_.clear();
  if (!inquiry_.pending()) return;
  // The question went to the last generation. The new one has not been announced yet.
  answers_left_ = 0;
  inquiry_.start(Duration(0), [this] { inquire(); });
}

void Monitor::hear(uint32_t rank, const wire::Activity& activity) {
  Reading& reading = readings_[rank];
  figures_.bytes +=
      activity.bytes() - std::min(activity.bytes(), std::exchange(reading.bytes, activity.bytes()));
  figures_.commits = std::max(figures_.commits, activity.commit());
  reading.worker = {.waiting_share = activity.waiting_share(),
                    .last_operation = activity.last_finished(),
                    .since_last = Duration(activity.milliseconds_since_last()),
                    .steps_per_second = activity.steps_per_second()};
  if (activity.lingers()) reading.worker.waits_for = "the other ranks' end";
  for (const wire::Activity::Set& set : activity.sets()) {
    if (!set.oldest().empty() && set.oldest(0).milliseconds() >= kLongWaitMs)
      reading.worker.waits_for = set.oldest(0).title();
  }
  if (!std::exchange(reading.is_fresh, true) && answers_left_ != 0 && --answers_left_ == 0)
    conclude_inquiry();
}

void Monitor::note(const action::Note& note) {
  if (events_.size() == kMostEvents) events_.pop_front();
  events_.push_back({std::chrono::system_clock::now(), note.text});
  if (metrics_ && note.recovery) metrics_->note_recovery(*note.recovery);
}

void Monitor::answer_checkpoint(const action::AnswerCheckpoint& outcome) {
  for (const StatusServer::Respond& respond : std::exchange(checkpointers_, {}))
    respond(outcome.has_failed ? answer("no checkpoint was written: " + outcome.text, true)
                               : answer(outcome.text + '\n'));
}

void Monitor::forget(uint32_t host) {
  while (auto drainer = drainers_.extract(host))
    drainer.mapped()(answer(hosts_[host].name + " has left the job\n"));
}

void Monitor::consider(const std::string& bytes, StatusServer::Respond respond) {
  wire::Query query;
  if (!query.ParseFromString(bytes)) query.Clear();
  if (query.kind() == wire::Query::DRAIN) return drain(query.host(), respond);
  if (query.kind() == wire::Query::CHECKPOINT) {
    checkpointers_.push_back(std::move(respond));
    return callbacks_.request_checkpoint();
  }
  if (query.kind() != wire::Query::TABLE && query.kind() != wire::Query::JSON)
    return respond(
        answer("the job's launcher does not know this request; use its release, " ROUNDEL_VERSION, true));
  std::vector<WorkerId> workers;
  for (const Membership::WorkerStatus& worker : membership_.list_workers()) workers.push_back(worker.id);
  inspections_.ask(
      workers, query.with_stacks(),
      [this, query, respond = std::move(respond)](const Inspections::Found& found) {
        readers_.push_back({query.kind() == wire::Query::JSON, query.with_stacks(), respond, found});
        if (!inquiry_.pending()) inquire();
      });
}

void Monitor::drain(const std::string& name, const StatusServer::Respond& respond) {
  const auto found = std::ranges::find(hosts_, name, &Host::name);
  if (found == hosts_.end())
    return respond(
        answer(concat("the job has no host ", in_quotes(name), "; `roundel status` lists its hosts"), true));
  const auto host = static_cast<uint32_t>(found - hosts_.begin());
  if (const std::string objection = membership_.why_not_cordon(host); !objection.empty())
    return respond(answer(concat("cannot drain ", name, ": ", objection), true));
  drainers_.emplace(host, respond);
  callbacks_.cordon(host);
  if (!callbacks_.is_connected(host)) forget(host);
}

void Monitor::inquire() {
  for (auto& [rank, reading] : readings_) reading.is_fresh = false;
  answers_left_ = std::ranges::count_if(membership_.list_workers(), &Membership::WorkerStatus::is_member);
  inquiry_.start(answers_left_ == 0 ? Duration(0) : kTimeToAnswer, [this] { conclude_inquiry(); });
  if (answers_left_ != 0) callbacks_.ask_all();
}

void Monitor::conclude_inquiry() {
  inquiry_.cancel();
  answers_left_ = 0;
  for (const Reader& reader : std::exchange(readers_, {}))
    reader.respond(answer(reader.wants_json ? report(reader).json() : report(reader).table()));
}

void Monitor::keep_metrics() {
  next_update_.start(kMetricsInterval, [this] { keep_metrics(); });
  std::set<uint32_t> hosts;
  figures_.workers = figures_.spares = 0;
  for (const Membership::WorkerStatus& worker : membership_.list_workers()) {
    if (worker.state == std::string_view("spare")) ++figures_.spares;
    if (!worker.rank) continue;
    ++figures_.workers;
    hosts.insert(worker.id.host);
  }
  figures_.hosts = hosts.size();
  metrics_->update(figures_);
  if (!inquiry_.pending()) inquire();
}

JobReport Monitor::report(const Reader& reader) const {
  JobReport report{.program = settings_.program,
                   .pid = ::getpid(),
                   .age = time_since(begun_),
                   .is_elastic = settings_.is_elastic,
                   .generation = figures_.generation,
                   .commit = figures_.commits,
                   .has_stacks = reader.wants_stacks,
                   .events = {events_.begin(), events_.end()}};
  for (const Membership::WorkerStatus& seen : membership_.list_workers()) {
    const auto reading = seen.is_member && seen.rank ? readings_.find(*seen.rank) : readings_.end();
    const bool has_answered = reading != readings_.end() && reading->second.is_fresh;
    JobReport::Worker& worker =
        report.workers.emplace_back(has_answered ? reading->second.worker : JobReport::Worker{});
    worker.rank = seen.rank;
    worker.tag = seen.tag;
    worker.host = hosts_[seen.id.host].name;
    worker.slot = seen.id.slot;
    worker.state = seen.state;
    worker.is_spare = seen.is_spare;
    if (reader.processes.contains(seen.id)) worker.process = reader.processes.at(seen.id);
    if (!worker.waits_for.empty() && worker.state == "running") worker.state = "waiting";
    if (seen.is_member && !has_answered) worker.state = JobReport::kNotAnswering;
  }
  std::ranges::stable_sort(report.workers, {},
                           [](const JobReport::Worker& each) { return each.rank.value_or(UINT32_MAX); });
  return report;
}

}  // namespace roundel::launcher
