#include "launcher/job.h"

#include <algorithm>
#include <optional>
#include <set>

#include "common/concat.h"
#include "common/failure.h"
#include "control/descriptors.h"
#include "control/log.h"
#include "control/signals.h"
#include "launcher/cli/request.h"
#include "launcher/core_shares.h"
#include "launcher/elastic/recruiter.h"
#include "launcher/fleet.h"
#include "launcher/gpus/census.h"
#include "launcher/input_relay.h"
#include "launcher/membership/id_board.h"
#include "launcher/membership/membership.h"
#include "launcher/news.h"
#include "launcher/orders.h"
#include "launcher/output/recent_output.h"
#include "launcher/output/transcript.h"
#include "launcher/result_file.h"
#include "launcher/stalls/watch.h"
#include "proto/agent.pb.h"

namespace roundel::launcher {
namespace {

// How long an interrupted job waits, beyond the grace period, for a host or a reader that has stalled.
constexpr Duration kStallAllowance{3'000};
// For a job that is not static, whose replacements and timeouts fall due at a tick.
constexpr Duration kShortTick{40};

Time now() { return std::chrono::steady_clock::now(); }

Duration since(Time then) { return std::chrono::duration_cast<Duration>(now() - then); }

void complain(const std::exception& error) {
  (void)write_all(STDERR_FILENO, alarming(STDERR_FILENO, concat("roundel: ", error.what())) + '\n');
}

/// A signal that is ignored stays ignored, as under nohup.
std::vector<int> watched_signals() {
  std::vector<int> numbers{SIGINT, SIGTERM, SIGQUIT, SIGUSR1, SIGUSR2};
  if (!is_ignored(SIGHUP)) numbers.push_back(SIGHUP);
  return numbers;
}

/// 0 while that is still open.
uint32_t count_workers(const Options& options) {
  return !options.elastic.policy.is_static() || depends_on_gpus(options.hosts) ? 0
                                                                               : count_slots(options.hosts);
}

/// Turns what agents and the user do into events for Membership, and carries out its actions.
class Job {
 public:
  explicit Job(const Options& options);
  [[nodiscard]] Outcome run();

 private:
  void feed(const Event& event);
  void connected(uint32_t host);
  void hear(uint32_t host, const wire::FromAgent& message);
  void show(wire::OutputChunk& chunk, Callback done);
  void relay_input(uint32_t host);
  void counted(uint32_t host, const wire::Inventory& inventory);
  void place_workers();
  void prepared(uint32_t host, const wire::Prepared& prepared);
  void probed(uint32_t host, const wire::Probed& probed);
  void signalled(int number);
  void output_failed(int fd, int error);
  void beat();
  void tick();
  void set_joining(WorkerId worker, bool joining);
  void note_ring(const std::vector<action::Form::Member>& ring);
  void forget(uint32_t host);
  void conclude();
  [[nodiscard]] Outcome outcome() const;

  void perform(const action::Start& start);
  void perform(const action::Form& form);
  void perform(const action::Change& change);
  void perform(const action::Dismiss& dismiss);
  void perform(const action::Connect& connect);
  void perform(const action::Release& release);
  void perform(const action::Note& note) { log(note.text, LogLevel::kWarning); }
  void perform(const action::Refuse& refuse);
  void perform(const action::Abort& abort);
  void perform(const action::Stop& stop);
  void perform(const action::Drop& drop);
  void perform(const action::Finish& finish);

  [[nodiscard]] const std::string& name(uint32_t host) const { return options_.hosts[host].name; }

  Options options_;  ///< Its hosts change as they are found, and their GPUs counted.
  Census census_{options_};
  const Time begun_ = now();
  const Timing timing_ = Timing::from_environment(options_.elastic);
  EventLoop loop_;
  SignalWatch signals_;  ///< Ahead of the members that start threads.
  std::vector<Route> routes_;
  LogFiles log_files_;
  Console console_;
  Log log_;
  Transcript transcript_;
  RecentOutput recent_;
  std::optional<InputRelay> input_;
  AddressBook addresses_;
  CoreShares cores_;
  Orders orders_;
  Membership membership_;
  IdBoard ids_;
  StallWatch stalls_;
  Generation generation_;
  Timer next_beat_{loop_};
  Timer next_tick_{loop_};
  Timer give_up_{loop_};
  std::set<uint32_t> prepared_hosts_;
  uint32_t size_ = count_workers(options_);  ///< The latest.
  bool started_ = false;
  bool finished_ = false;
  std::optional<Duration> elapsed_;  ///< Set when the last agent is gone.
  Fleet fleet_;
  std::optional<Recruiter> recruiter_;  ///< Until the end of a job that is not static.
};

Job::Job(const Options& options)
    : options_(options),
      signals_(loop_, watched_signals(), [this](int number) { signalled(number); }),
      routes_(plan_routes(options.hosts, options.ssh)),
      log_files_(options.output.directory, count_workers(options)),
      console_(loop_, [this](int fd, int error) { output_failed(fd, error); }),
      log_(options.verbose ? LogLevel::kTrace : options.log.level, options.log.timestamps,
           [this](std::string line) { console_.write(STDERR_FILENO, std::move(line)); }),
      transcript_(loop_, console_, log_files_, options.output),
      addresses_(options.hosts.size()),
      orders_(options_, routes_, addresses_, timing_),
      membership_(options.hosts, {.host_timeout = timing_.host_timeout,
                                  .total_silence_timeout = timing_.silence_limit,
                                  .policy = options.elastic.policy}),
      stalls_(
          loop_, options.hosts, StallSettings::from(options.exports),
          {.ask_all = [this](uint64_t inquiry) { fleet_.broadcast(Orders::inquiry(generation_, inquiry)); },
           .on_fatal = [this](const std::string& reason) { feed(event::Stalled{reason}); }}),
      fleet_(loop_, routes_, options.start_timeout,
             {.on_connected = [this](uint32_t host) { connected(host); },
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
              .on_gone = [this](uint32_t host) { feed(event::HostGone{host}); }}) {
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
  for (const Action& action : membership_.on(event, now())) {
    std::visit([this](const auto& which) { perform(which); }, action);
  }
}

void Job::connected(uint32_t host) {
  log(concat("reached the agent on ", name(host)));
  feed(event::Heard{host});
  if (recruiter_) return recruiter_->connected(host);
  if (census_.awaits(host)) fleet_.send(host, orders_.setup(host, Orders::Purpose::kCount));
  if (census_.is_complete()) fleet_.send(host, orders_.setup(host));
}

void Job::hear(uint32_t host, const wire::FromAgent& message) {
  feed(event::Heard{host});
  if (recruiter_) recruiter_->heard(host);
  const Generation generation = Generation::of(message);
  switch (message.body_case()) {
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
      return feed(event::Resumed{generation, message.resumed().sequence(), message.resumed().from_disk()});
    case wire::FromAgent::kDraining: return feed(event::HostDraining{host});
    case wire::FromAgent::kActivity:
      if (generation == generation_) stalls_.hear(message.activity().rank(), message.activity().activity());
      return;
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

void Job::relay_input(uint32_t host) {
  transcript_.expect_prompts(options_.stdin_rank);
  input_.emplace(loop_, [this, host, typed = ::isatty(STDIN_FILENO) != 0](const std::string& chunk) {
    if (chunk.empty()) transcript_.expect_prompts(std::nullopt);
    if (typed && chunk.ends_with('\n')) transcript_.note_echo();
    fleet_.send(host, Orders::input(chunk));
  });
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

void Job::prepared(uint32_t host, const wire::Prepared& prepared) {
  const bool is_first_time = addresses_[host].addresses.empty();
  addresses_.enter(host, address_entry(prepared));
  const std::string& machine = prepared.machine().empty() ? name(host) : prepared.machine();
  for (const wire::Prepared::CorePool& pool : prepared.core_pools()) {
    if (is_first_time) cores_.enter(host, options_.hosts[host].slots, machine + pool.id(), pool.cores());
  }
  prepared_hosts_.insert(host);
  if (recruiter_) return recruiter_->prepared(host);
  if (!orders_.spans_machines()) return feed(event::HostReady{host});
  if (prepared_hosts_.size() < fleet_.size()) return;
  for (uint32_t each = 0; each < fleet_.size(); ++each)
    fleet_.send(each, orders_.probe(addresses_.probe_targets(each)));
}

void Job::probed(uint32_t host, const wire::Probed& probed) {
  for (const wire::Contact& target : probed.targets()) {
    addresses_.confirm(target.host(), {target.addresses().begin(), target.addresses().end()});
    for (const std::string& address : target.addresses()) {
      log(concat(name(host), " reaches ", name(target.host()), " at ", address));
    }
  }
  if (recruiter_) return recruiter_->probed(host, probed);
  feed(event::HostReady{host});
}

void Job::signalled(int number) {
  if (number == SIGUSR1 || number == SIGUSR2) return fleet_.broadcast(Orders::signal(number));
  feed(event::Interrupted{number});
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
}

void Job::set_joining(WorkerId worker, bool joining) {
  if (const auto rank = membership_.rank_of(worker)) stalls_.set_joining(*rank, joining);
}

void Job::conclude() {
  if (elapsed_) return;
  recruiter_.reset();
  next_beat_.cancel();
  next_tick_.cancel();
  stalls_.pause();
  input_.reset();
  elapsed_ = since(begun_);
  transcript_.flush();
  // The verdict waits for the workers' output, since a failure to write that can change it.
  console_.write(STDERR_FILENO, "", [this] {
    console_.write(STDERR_FILENO, outcome().closing_lines(), [this] { loop_.stop(); });
  });
}

Outcome Job::outcome() const {
  Outcome outcome{membership_.verdict(), elapsed_.value_or(since(begun_)), size_};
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

void Job::note_ring(const std::vector<action::Form::Member>& ring) {
  const std::vector<Host> hosts = orders_.hosts_of(ring);
  size_ = count_slots(hosts);
  stalls_.place(hosts);
}

void Job::perform(const action::Start& start) {
  log(started_ ? "starting more workers" : "every host is ready; starting the workers");
  stalls_.resume();
  if (!start.as_newcomers) note_ring(start.plan);
  std::optional<WorkerId> reader;
  uint32_t highest_tag = 0;
  for (const auto& [worker, tag] : start.tags) {
    highest_tag = std::max(highest_tag, tag);
    if (!started_ && tag == options_.stdin_rank) reader = worker;
  }
  try {
    log_files_.extend(highest_tag + 1);
  } catch (const Failure& failure) {
    if (!started_) throw;
    log(concat(failure.what(), "; the job goes on without it"), LogLevel::kError);
  }
  started_ = true;
  for (auto& [host, order] : orders_.start(start, cores_, reader)) fleet_.send(host, std::move(order));
  if (reader) relay_input(reader->host);
}

void Job::perform(const action::Form& form) {
  log(concat("formed generation ", form.generation.epoch, '.', form.generation.counter));
  generation_ = form.generation;
  if (recruiter_) note_ring(form.ring);
  stalls_.reset();
  ids_.begin(form.generation);
  fleet_.broadcast(orders_.formation(form));
}

void Job::perform(const action::Change& change) { fleet_.broadcast(Orders::change(change)); }

void Job::perform(const action::Dismiss& dismiss) {
  fleet_.send(dismiss.worker.host, Orders::dismiss(dismiss));
}

// Later, since the host's last link may be what has led to this.
void Job::perform(const action::Connect& connect) {
  loop_.post([this, host = connect.host] {
    if (!finished_) fleet_.connect(host, routes_[host]);
  });
}

void Job::perform(const action::Release& release) {
  forget(release.host);
  fleet_.send(release.host, Orders::finish());
}

void Job::forget(uint32_t host) {
  prepared_hosts_.erase(host);
  if (recruiter_) recruiter_->forget(host);
}

void Job::perform(const action::Refuse& refuse) {
  set_joining(refuse.worker, false);
  fleet_.send(refuse.worker.host, Orders::refuse(refuse));
}

void Job::perform(const action::Abort& abort) {
  stalls_.reset();
  fleet_.broadcast(Orders::abort(abort));
}

void Job::perform(const action::Stop& stop) {
  stalls_.pause();
  log(concat("stopping the workers with ", signal_name(stop.signal)));
  for (uint32_t host = 0; host < fleet_.size(); ++host) fleet_.send(host, Orders::stop(host, stop));
}

void Job::perform(const action::Drop& drop) {
  log(concat("lost ", name(drop.host)));
  forget(drop.host);
  fleet_.release(drop.host);
}

void Job::perform(const action::Finish& /*finish*/) {
  finished_ = true;
  for (uint32_t host = 0; host < fleet_.size(); ++host) {
    if (started_ && prepared_hosts_.contains(host)) {
      fleet_.send(host, Orders::finish());
    } else {
      fleet_.release(host);
    }
  }
  if (fleet_.is_all_gone()) loop_.post([this] { conclude(); });
}

}  // namespace

int run_job(const Options& options) {
  raise_descriptor_limit();
  // A log file that reaches the size limit must be an error to report, and not the job's end.
  ::signal(SIGXFSZ, SIG_IGN);
  const ResultFile result_file(options.output.result_file);
  const Time begun = now();
  Outcome outcome;
  try {
    outcome = Job(options).run();
  } catch (const std::exception& error) {
    outcome.verdict.consider(Verdict::Blame::kOwn, {.status = kOwnFailureStatus, .reason = error.what()});
    outcome.elapsed = since(begun);
    outcome.workers = count_workers(options);
    complain(error);
  }
  try {
    result_file.write(outcome);
  } catch (const Failure& failure) {
    complain(failure);
    if (!outcome.verdict.failed()) return kOwnFailureStatus;
  }
  return outcome.verdict.status();
}

}  // namespace roundel::launcher
