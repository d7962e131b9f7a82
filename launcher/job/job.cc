#include "launcher/job/job.h"

#include "launcher/agents/decoding.h"
#include "launcher/agents/formation_tree.h"
#include "launcher/hosts/placement.h"

namespace roundel::launcher {
namespace {

// How long an interrupted job waits, beyond the grace period, for a host or a reader that has stalled.
constexpr Duration kStallAllowance{3'000};
// For a job that is not static, whose replacements and timeouts fall due at a tick.
constexpr Duration kShortTick{40};

Policy with_timeouts(Policy policy, const Timing& timing, const StallSettings& stalls) {
  policy.host_timeout = timing.host_timeout;
  policy.stall_warning = stalls.warn_after;
  policy.hang_timeout = stalls.hang_timeout;
  policy.hang_timeout_name = stalls.hang_timeout_name;
  return policy;
}

}  // namespace

uint32_t count_workers(const Options& options) {
  return !options.elastic.policy.is_static() || depends_on_gpus(options.hosts) ? 0
                                                                               : count_slots(options.hosts);
}

Job::Job(const Options& options)
    : options_(options),
      signals_(loop_, job_signals(), [this](int number) { signalled(number); }),
      output_(loop_, options.output, options.log, size_,
              [this](const std::string& reason) {
                feed(event::Fault{reason, kSignalledStatus + SIGPIPE});
              }),
      commands_(hosts_, options.program, options.elastic.policy, timing_),
      membership_(options.hosts, {.epoch = commands_.epoch(),
                                  .total_silence_timeout = timing_.silence_limit,
                                  .policy = with_timeouts(options.elastic.policy, timing_, stall_settings_),
                                  .has_peers = options.outlives_launcher()}),
      stalls_(
          loop_, options.hosts, stall_settings_,
          {.ask_all = [this](uint64_t number) { fleet_.broadcast(Commands::inquiry(generation_, number)); },
           .show_stacks =
               [this](const std::vector<uint32_t>& ranks) { perform(membership_.show_stacks(ranks)); },
           .on_stalled =
               [this](event::Stalled stalled) {
                 stalled.generation = generation_;
                 feed(stalled);
               },
           .tell_all =
               [this](const StallReport::Finding& found) {
                 fleet_.broadcast(Commands::finding(generation_, found.rank, found.reason));
               }}),
      monitor_(loop_, {options.program.command.front(), !is_static(), options.metrics_address}, hosts_.all(),
               membership_, inspections_,
               {.ask_all = [this] { fleet_.broadcast(Commands::inquiry(generation_, Monitor::kInquiry)); },
                .is_connected = [this](uint32_t host) { return fleet_.is_connected(host); },
                .cordon = [this](uint32_t host) { feed(event::HostCordoned{host}); },
                .request_checkpoint = [this] { feed(event::CheckpointRequested{}); }}),
      fleet_(loop_, hosts_, commands_,
             {.on_connected = std::bind_front(&Job::connected, this),
              .on_message = std::bind_front(&Job::hear, this),
              .on_output =
                  [this](wire::OutputChunk& chunk, Callback done) {
                    output_.show(chunk.rank(), chunk.is_stderr(), std::move(*chunk.mutable_data()),
                                 std::move(done));
                  },
              .on_lost =
                  [this](uint32_t host, const std::string& why) {
                    feed(event::HostLost{host, why});
                  },
              .on_done = [this](uint32_t host) { feed(event::HostDone{host}); },
              .on_all_gone = [this] { phase_ == JobPhase::kFinished ? conclude() : void(); },
              .on_gone =
                  [this](uint32_t host) {
                    monitor_.forget(host);
                    feed(event::HostGone{host});
                  }}),
      bring_up_(loop_, hosts_, commands_, fleet_,
                is_static() ? std::optional(options.slot_count()) : std::nullopt,
                std::bind_front(&Job::feed, this)),
      takeover_(hosts_, commands_, fleet_, bring_up_, phase_,
                {.feed = std::bind_front(&Job::feed, this),
                 .warn = [this](const std::string& text) { perform(action::Note{text}); },
                 .on_adopting = std::bind_front(&Job::adopt, this)}) {}

JobResult Job::run() {
  if (options_.outlives_launcher()) takeover_.begin();
  if (options_.elastic.policy.discovers) discover();
  tick();
  loop_.run();
  return result();
}

void Job::discover() {
  const auto fail = [this](const std::string& reason) { feed(event::Fault{.reason = reason}); };
  const auto list = [this, fail](const std::vector<Host>& found) {
    event::Listed listed;
    try {
      listed = hosts_.list(found);
    } catch (const Failure& failure) {
      return fail(failure.what());
    }
    feed(listed);
  };
  const ElasticOptions& elastic = options_.elastic;
  if (elastic.roster) {
    discovery_.emplace<RosterWatch>(
        loop_, *elastic.roster, RosterWatch::Callbacks{list, [this] { return fleet_.connected_hosts(); }});
  } else if (options_.connect.has_own_pod()) {
    discovery_.emplace<ServiceWatch>(
        loop_, options_.connect.daemons.value().service, elastic.slots_per_host,
        ServiceWatch::Callbacks{list, [this] { return fleet_.connected_hosts(); }});
  } else {
    const DiscoveryScript::Settings settings{elastic.discovery_script, options_.connect.start_timeout,
                                             elastic.slots_per_host, options_.workers.one_per_gpu};
    discovery_.emplace<DiscoveryScript>(loop_, settings, DiscoveryScript::Callbacks{list, fail});
  }
}

void Job::feed(const Event& event) {
  if (!stepped_aside_because_.empty()) return;
  if (std::holds_alternative<event::Settled>(event)) output_.open_log_files(count_slots(hosts_.all()), true);
  for (const Action& action : membership_.on(event, steady_now()))
    std::visit([this](const auto& which) { perform(which); }, action);
}

void Job::connected(uint32_t host) {
  log("reached the agent on " + hosts_[host].name);
  feed(event::Heard{host});
  if (elapsed_) return;
  // Its last Finish may have reached an agent that was not ready.
  if (phase_ == JobPhase::kFinished) return fleet_.send(host, Commands::finish(&membership_.verdict()));
  takeover_.is_pending() ? takeover_.hear(host, std::nullopt) : bring_up_.connected(host);
}

void Job::hear(uint32_t host, const wire::FromAgent& message) {
  if (elapsed_) return;
  feed(event::Heard{host});
  bring_up_.hear(host, message);
  const Generation generation = Generation::of(message);
  switch (message.body_case()) {
    case wire::FromAgent::kRejection:
      if (message.rejection().kind() != wire::Rejection::SUPERSEDED) break;
      return perform(action::StepAside{message.rejection().reason()});
    case wire::FromAgent::kWelcome: return takeover_.hear(host, message.welcome().snapshot());
    case wire::FromAgent::kRemark:
      return log(message.remark().text(),
                 message.remark().is_warning() ? LogLevel::kWarning : LogLevel::kInfo);
    case wire::FromAgent::kWorkerNews: has_attached_worker_ = true; break;
    case wire::FromAgent::kArrived:
      if (!admits_library(host, message.arrived().progress().data_protocol())) return;
      break;
    case wire::FromAgent::kInputTaken: return output_.acknowledge_input();
    case wire::FromAgent::kEnded:
      if (!message.ended().is_early()) log(message.ended().reason());
      break;
    case wire::FromAgent::kInspection: return inspections_.hear(host, message.inspection());
    case wire::FromAgent::kActivity: {
      if (generation != generation_) return;
      const uint32_t rank = message.activity().rank();
      const wire::Activity& activity = message.activity().activity();
      adopt_variables(activity);
      return activity.inquiry() == Monitor::kInquiry ? monitor_.hear(rank, activity)
                                                     : stalls_.hear(rank, activity);
    }
    case wire::FromAgent::kFetchFormation:
      if (generation != generation_ || !formation_) return;
      log(concat(hosts_[host].name, " has not got the ring from other hosts, and gets it from the launcher"));
      return fleet_.send(host, formation_);
    case wire::FromAgent::kPublishId: {
      const wire::Id& id = message.publish_id();
      for (const uint32_t waiting : ids_.publish(generation, id.key(), id.value()))
        fleet_.send(waiting, Commands::id(generation, id.key(), id.value()));
      return;
    }
    case wire::FromAgent::kFetchId: {
      const std::string& key = message.fetch_id().key();
      if (const auto value = ids_.fetch(generation, key, host))
        fleet_.send(host, Commands::id(generation, key, *value));
      return;
    }
    default: break;
  }
  if (const std::optional<Event> event = decode_event(host, message)) feed(*event);
  if (message.resumed().keeps_ranks()) note_partitioned_state();
}

bool Job::admits_library(uint32_t host, uint32_t data_protocol) {
  if (!first_library_) first_library_.emplace(data_protocol, hosts_[host].name);
  if (first_library_->first == data_protocol) return true;
  feed(event::Fault{
      .reason = concat("a worker on ", hosts_[host].name, " has another release of libroundel than one on ",
                       first_library_->second, "; install one on all hosts"),
      .host = host,
      // Before any generation, nothing says which of the two is the odd one.
      .is_final = generation_ == Generation{}});
  return false;
}

void Job::adopt_variables(const wire::Activity& activity) {
  if (stall_variables_.adopt({activity.variables().begin(), activity.variables().end()}))
    update_stall_settings();
}

// Hosts that come later hear it from their own workers.
void Job::note_partitioned_state() {
  if (std::exchange(keeps_ranks_, true)) return;
  fleet_.broadcast(Commands::keeps_ranks());
  if (!stall_settings_.hang_timeout) update_stall_settings();
}

void Job::update_stall_settings() {
  stall_settings_ = stall_variables_.settings(options_.elastic.policy, timing_.link_timeout(), keeps_ranks_);
  stalls_.set_settings(stall_settings_);
  feed(event::StallLimits{stall_settings_.warn_after, stall_settings_.hang_timeout,
                          stall_settings_.hang_timeout_name, stall_settings_.is_hang_timeout_default});
}

void Job::signalled(int number) {
  if (options_.program.adopts) return;
  if (is_for_workers(number)) return fleet_.broadcast(Commands::signal(number));
  const bool is_finished = phase_ == JobPhase::kFinished;
  // A pod gets it when its node is drained, or it is deleted, which says nothing about the job.
  if (number == SIGTERM && options_.connect.has_own_pod() && !is_finished && !membership_.verdict().failed())
    return perform(
        action::StepAside{"the launcher got SIGTERM, and leaves the job to the pod that replaces it"});
  // Nodes have been given the verdict, and this one must exit with the same.
  if (!is_finished || !options_.connect.runs_on_nodes()) feed(event::Interrupted{number});
  if (give_up_.pending() && !is_from_keyboard(number)) return;
  give_up_after(give_up_.pending() ? Duration(0) : options_.program.grace_period);
}

void Job::give_up_after(Duration grace) {
  give_up_.start(grace + kStallAllowance, [this, grace] {
    if (membership_.is_saving()) return give_up_after(grace);
    fleet_.release_all();
    give_up_.start(kStallAllowance, [this] { loop_.stop(); });
  });
}

void Job::tick() {
  next_tick_.start(is_static() ? timing_.heartbeat : kShortTick, [this] { tick(); });
  feed(event::Tick{});
  stalls_.set_drain_deadline(membership_.drain_deadline());
  takeover_.try_to_decide();
  if (time_since(begun_) > std::chrono::minutes(10)) warn_of_unused_backend();
}

void Job::warn_of_unused_backend() {
  if (generation_.counter != 0 || !std::exchange(expects_backend_, false)) return;
  log("--torch-backend has had no effect: no worker has used Roundel. If they have called "
      "init_process_group, "
      "install Roundel's wheel in their Python, and leave TORCH_DEVICE_BACKEND_AUTOLOAD unset",
      LogLevel::kWarning);
}

void Job::perform(const action::Start& start) {
  const bool is_first = std::exchange(phase_, JobPhase::kRunning) == JobPhase::kStarting;
  log(is_first ? "every host is ready; starting the workers" : "starting more workers");
  stalls_.resume();
  if (!start.as_newcomers) note_ring(commands_.hosts_of(start.plan));
  std::optional<WorkerId> reader;
  uint32_t highest_tag = 0;
  for (const auto& [worker, tag] : start.tags) {
    highest_tag = std::max(highest_tag, tag);
    if (is_first && tag == options_.stdin_rank) reader = worker;
  }
  output_.open_log_files(highest_tag + 1, is_first);
  for (const auto& [worker, tag] : start.tags) output_.place(tag, worker.slot, hosts_[worker.host].name);
  for (auto& [host, command] : commands_.start(start, reader)) {
    bring_up_.note_start(host);
    fleet_.send(host, std::move(command));
  }
  if (!reader) return;
  output_.relay_input(start.tags.at(*reader), [this, host = reader->host](const std::string& chunk) {
    fleet_.send(host, Commands::input(chunk));
  });
}

void Job::perform(const action::Form& form) {
  log(concat("formed generation ", form.generation.epoch, '.', form.generation.counter));
  if (!is_static()) note_ring(commands_.hosts_of(form.ring));
  begin(form.generation);
  formation_ = std::make_shared<const std::string>(commands_.formation(form));
  spread_formation(hosts_, form, formation_, [this](uint32_t host, auto command) {
    if (fleet_.is_connected(host)) fleet_.send(host, std::move(command));
  });
}

// Later, since the host's last link may be what has led to this.
void Job::perform(const action::Connect& connect) {
  loop_.post([this, host = connect.host] {
    if (phase_ != JobPhase::kFinished && !elapsed_) fleet_.connect(host);
  });
}

void Job::perform(const action::Release& release) {
  forget(release.host);
  fleet_.send(release.host, Commands::finish());
}

void Job::perform(const action::Note& note) {
  log(note.text, LogLevel::kWarning);
  monitor_.note(note);
}

void Job::perform(const action::Abort& abort) {
  stalls_.reset();
  fleet_.broadcast(Commands::abort(abort));
}

void Job::perform(const action::Stop& stop) {
  stalls_.pause();
  // The last checkpoint may have delayed it.
  if (give_up_.pending()) give_up_after(options_.program.grace_period);
  log("stopping the workers with " + signal_name(stop.signal));
  for (uint32_t host = 0; host < fleet_.size(); ++host) fleet_.send(host, Commands::stop(host, stop));
}

void Job::perform(const action::Drop& drop) {
  log("lost " + hosts_[drop.host].name);
  forget(drop.host);
  fleet_.release(drop.host);
}

// The agents get no Farewell, and so keep their workers.
void Job::perform(const action::StepAside& step) {
  if (elapsed_) return;
  stepped_aside_because_ = step.reason;
  takeover_.cancel();
  conclude();
  give_up_.start(kStallAllowance, [this] { loop_.stop(); });
}

void Job::perform(const action::Finish& /*finish*/) {
  const bool has_run = std::exchange(phase_, JobPhase::kFinished) == JobPhase::kRunning;
  if (options_.elastic.roster) Roster::tell_master_of_end();
  if (has_run && !membership_.verdict().failed()) warn_of_unused_backend();
  for (uint32_t host = 0; host < fleet_.size(); ++host) {
    // A node must hear the verdict even if it has run nothing.
    const bool listens =
        options_.connect.runs_on_nodes() && !takeover_.is_pending() && fleet_.is_connected(host);
    if (listens || (has_run && bring_up_.is_prepared(host))) {
      fleet_.send(host, Commands::finish(&membership_.verdict()));
    } else {
      fleet_.release(host);
    }
  }
  if (fleet_.is_all_gone()) loop_.post([this] { conclude(); });
}

void Job::adopt(const event::Inherited& inherited, const std::vector<Host>& ring) {
  phase_ = JobPhase::kRunning;
  note_ring(ring);
  begin(inherited.generation);
  if (inherited.keeps_ranks) loop_.post([this] { note_partitioned_state(); });
  output_.open_log_files(std::ranges::max(inherited.workers, {}, &event::Inherited::Worker::tag).tag + 1,
                         false);
  for (const event::Inherited::Worker& worker : inherited.workers)
    output_.place(worker.tag, worker.id.slot, hosts_[worker.id.host].name);
}

void Job::note_ring(const std::vector<Host>& ring) {
  size_ = count_slots(ring);
  stalls_.set_hosts(ring);
}

void Job::begin(Generation generation) {
  generation_ = generation;
  stalls_.reset();
  ids_.begin(generation);
  monitor_.begin(generation);
}

void Job::forget(uint32_t host) {
  bring_up_.forget(host);
  takeover_.forget(host);
}

void Job::conclude() {
  if (elapsed_) return;
  elapsed_ = time_since(begun_);
  if (options_.expects_init && has_attached_worker_ && generation_.counter == 0 &&
      !result().verdict.failed()) {
    log("the workers imported Horovod's API, but none called init(), so each has run by itself; "
        "call hvd.init(), or turn Horovod on in the program's settings",
        LogLevel::kWarning);
  }
  discovery_.emplace<std::monostate>();
  fleet_.stop_heartbeats();
  next_tick_.cancel();
  stalls_.pause();
  output_.finish([this] { return result().closing_lines(); }, [this] { loop_.stop(); });
}

JobResult Job::result() const {
  JobResult result{membership_.verdict(), elapsed_.value_or(time_since(begun_)), size_};
  if (!stepped_aside_because_.empty()) {
    result.verdict = {};
    result.verdict.consider(Verdict::Blame::kOwn,
                            {.status = kSteppedAsideStatus, .reason = stepped_aside_because_});
    result.has_stepped_aside = true;
    return result;
  }
  if (const std::optional<uint32_t> rank = result.verdict.cause().rank) {
    result.rank_output = output_.recent().last_lines(*rank);
    if (const std::optional<uint32_t> earlier = output_.recent().raised_before(*rank)) {
      result.earlier_traceback = {concat("rank ", *earlier), output_.recent().last_lines(*earlier)};
    }
  }
  for (uint32_t host = 0; host < fleet_.size(); ++host) {
    // Hosts that the job did without do not explain its end.
    if (!is_static() && hosts_[host].name != result.verdict.cause().host) continue;
    std::vector<std::string> lines = fleet_.last_words(host);
    if (!lines.empty()) result.lost_hosts.push_back({hosts_[host].name, std::move(lines)});
  }
  return result;
}

}  // namespace roundel::launcher
