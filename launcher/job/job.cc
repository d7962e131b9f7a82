#include "launcher/job/job.h"

#include "common/concat.h"
#include "common/failure.h"
#include "launcher/hosts/placement.h"

namespace roundel::launcher {
namespace {

// How long an interrupted job waits, beyond the grace period, for a host or a reader that has stalled.
constexpr Duration kStallAllowance{3'000};
// For a job that is not static, whose replacements and timeouts fall due at a tick.
constexpr Duration kShortTick{40};

}  // namespace

uint32_t count_workers(const Options& options) {
  return !options.elastic.policy.is_static() || depends_on_gpus(options.hosts) ? 0
                                                                               : count_slots(options.hosts);
}

Job::Job(const Options& options)
    : options_(options),
      signals_(loop_, job_signals(), [this](int number) { signalled(number); }),
      routes_(plan_routes(options_.hosts, options_)),
      log_files_(options.output.directory, count_workers(options)),
      console_(loop_, [this](int fd, int error) { output_failed(fd, error); }),
      log_(options.verbose ? LogLevel::kTrace : options.log.level, options.log.timestamps,
           [this](std::string line) { console_.write(STDERR_FILENO, std::move(line)); }),
      transcript_(loop_, console_, log_files_, options.output),
      addresses_(options.hosts.size()),
      orders_(options_, routes_, addresses_, timing_),
      membership_(options.hosts, {.epoch = orders_.epoch(),
                                  .host_timeout = timing_.host_timeout,
                                  .total_silence_timeout = timing_.silence_limit,
                                  .policy = options.elastic.policy,
                                  .has_peers = options.outlives_launcher()}),
      stalls_(
          loop_, options.hosts, StallSettings::from(options.exports),
          {.ask_all = [this](uint64_t inquiry) { fleet_.broadcast(Orders::inquiry(generation_, inquiry)); },
           .on_fatal = [this](const std::string& reason) { feed(event::Stalled{reason}); }}),
      monitor_(loop_, options_, membership_,
               {.ask_all = [this] { fleet_.broadcast(Orders::inquiry(generation_, Monitor::kInquiry)); },
                .is_connected = [this](uint32_t host) { return fleet_.is_connected(host); },
                .excuse = [this](uint32_t host) { feed(event::HostExcused{host}); }}),
      fleet_(loop_, routes_, options.start_timeout,
             {.claim = [this](uint32_t host) { return orders_.claim(host); },
              .on_connected = [this](uint32_t host) { connected(host); },
              .on_message = [this](uint32_t host, const wire::FromAgent& message) { hear(host, message); },
              .on_output = [this](wire::OutputChunk& chunk, Callback done) { show(chunk, std::move(done)); },
              .on_lost =
                  [this](uint32_t host, const std::string& why) {
                    feed(event::HostLost{host, why});
                  },
              .on_done = [this](uint32_t host) { feed(event::HostDone{host}); },
              .on_all_gone =
                  [this] {
                    if (finished_) conclude();
                  },
              .on_gone =
                  [this](uint32_t host) {
                    monitor_.forget(host);
                    feed(event::HostGone{host});
                  }}) {
  if (options.outlives_launcher())
    succession_.emplace(orders_.epoch(), timing_.host_timeout, timing_.silence_limit);
  if (options.elastic.policy.is_static()) return;
  recruiter_.emplace(loop_, Recruiter::Records{options_, routes_, addresses_, orders_, fleet_},
                     [this](const Event& event) { feed(event); });
}

Outcome Job::run() {
  beat();
  tick();
  loop_.run();
  return outcome();
}

void Job::feed(const Event& event) {
  if (!stepped_aside_because_.empty()) return;
  for (const Action& action : membership_.on(event, now())) {
    std::visit([this](const auto& which) { perform(which); }, action);
  }
}

void Job::signalled(int number) {
  if (is_for_workers(number)) return fleet_.broadcast(Orders::signal(number));
  // A pod gets it when its node is drained, or it is deleted, which says nothing about the job.
  if (number == SIGTERM && options_.runs_in_pods() && recruiter_ && !finished_ &&
      !membership_.verdict().failed())
    return step_aside("the launcher got SIGTERM, and leaves the job to the pod that replaces it");
  // Pods have been given the verdict, and this one must exit with the same.
  if (!finished_ || !options_.runs_in_pods()) feed(event::Interrupted{number});
  if (give_up_.pending() && !is_from_keyboard(number)) return;
  const Duration patience = give_up_.pending() ? kStallAllowance : options_.grace_period + kStallAllowance;
  give_up_.start(patience, [this] {
    fleet_.release_all();
    give_up_.start(kStallAllowance, [this] { loop_.stop(); });
  });
}

void Job::output_failed(int fd, int error) {
  const std::string what = concat("cannot write to ", fd == STDOUT_FILENO   ? "standard output"
                                                      : fd == STDERR_FILENO ? "standard error"
                                                                            : log_files_.path_of(fd));
  // A reader that has had enough, such as `head`, ends the job as it would end any command. A full disk does
  // not.
  if (error == EPIPE && fd <= STDERR_FILENO)
    return feed(event::Fault{concat(what, ": its reader has gone"), 128 + SIGPIPE});
  log(concat(what, ": ", errno_text(error), "; the job goes on without it"), LogLevel::kError);
}

void Job::beat() {
  fleet_.broadcast(Orders::heartbeat());
  next_beat_.start(timing_.heartbeat, [this] { beat(); });
}

void Job::tick() {
  next_tick_.start(recruiter_ ? kShortTick : timing_.heartbeat, [this] { tick(); });
  feed(event::Tick{});
  if (succession_) settle_succession();
}

// The agents get no Farewell, and so keep their workers.
void Job::step_aside(const std::string& reason) {
  if (elapsed_) return;
  stepped_aside_because_ = reason;
  succession_.reset();
  conclude();
  give_up_.start(kStallAllowance, [this] { loop_.stop(); });
}

void Job::conclude() {
  if (elapsed_) return;
  recruiter_.reset();
  next_beat_.cancel();
  next_tick_.cancel();
  stalls_.pause();
  input_.reset();
  elapsed_ = age();
  transcript_.flush();
  // The verdict waits for the workers' output, since a failure to write that can change it.
  console_.write(STDERR_FILENO, "", [this] {
    console_.write(STDERR_FILENO, outcome().closing_lines(), [this] { loop_.stop(); });
  });
}

Outcome Job::outcome() const {
  Outcome outcome{membership_.verdict(), elapsed_.value_or(age()), size_};
  if (!stepped_aside_because_.empty()) {
    outcome.verdict = {};
    outcome.verdict.consider(Verdict::Blame::kOwn,
                             {.status = kSteppedAsideStatus, .reason = stepped_aside_because_});
    outcome.has_stepped_aside = true;
    return outcome;
  }
  if (const std::optional<uint32_t> rank = outcome.verdict.cause().rank) {
    outcome.rank_output = recent_.last_lines(*rank);
    if (const std::optional<uint32_t> earlier = recent_.raised_before(*rank)) {
      outcome.earlier_traceback = {concat("rank ", *earlier), recent_.last_lines(*earlier)};
    }
  }
  for (uint32_t host = 0; host < fleet_.size(); ++host) {
    // Hosts that the job did without do not explain its end.
    if (!options_.elastic.policy.is_static() && name(host) != outcome.verdict.cause().host) continue;
    std::vector<std::string> lines = fleet_.last_words(host);
    if (!lines.empty()) outcome.lost_hosts.push_back({name(host), std::move(lines)});
  }
  return outcome;
}

}  // namespace roundel::launcher
