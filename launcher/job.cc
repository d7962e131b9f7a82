#include "launcher/job.h"

#include <optional>

#include "common/concat.h"
#include "common/failure.h"
#include "control/descriptors.h"
#include "control/log.h"
#include "control/signals.h"
#include "launcher/fleet.h"
#include "launcher/membership/id_board.h"
#include "launcher/membership/membership.h"
#include "launcher/orders.h"
#include "proto/agent.pb.h"

namespace roundel::launcher {
namespace {

// How long an interrupted job waits, beyond the grace period, for a host or a reader that has stalled.
constexpr Duration kStallAllowance{3'000};

Time now() { return std::chrono::steady_clock::now(); }

/// A signal that is ignored stays ignored, as under nohup.
std::vector<int> watched_signals() {
  std::vector<int> numbers{SIGINT, SIGTERM, SIGQUIT, SIGUSR1, SIGUSR2};
  if (!is_ignored(SIGHUP)) numbers.push_back(SIGHUP);
  return numbers;
}

event::Left::Cause cause_of(const wire::Left& left) {
  if (left.cause() == wire::Leave::CHOICE) return event::Left::Cause::kChoice;
  return left.cause() == wire::Leave::CONSEQUENCE ? event::Left::Cause::kConsequence
                                                  : event::Left::Cause::kFault;
}

/// Turns what agents and the user do into events for Membership, and carries out its actions.
class Job {
 public:
  explicit Job(const Options& options);
  [[nodiscard]] int run();

 private:
  void feed(const Event& event);
  void hear(uint32_t host, const wire::FromAgent& message);
  void prepared(uint32_t host, const wire::Prepared& prepared);
  void probed(uint32_t host, const wire::Probed& probed);
  void signalled(int number);
  void output_failed(int fd, int error);
  void tick();
  void conclude();

  void perform(const action::Start& start);
  void perform(const action::Form& form);
  void perform(const action::Refuse& refuse);
  void perform(const action::Abort& abort);
  void perform(const action::Stop& stop);
  void perform(const action::Drop& drop);
  void perform(const action::Finish& finish);

  [[nodiscard]] const std::string& name(uint32_t host) const { return options_.hosts[host].name; }

  const Options& options_;
  const Time begun_ = now();
  EventLoop loop_;
  SignalWatch signals_;  ///< Ahead of the members that start threads.
  Console console_;
  std::optional<Log> log_;
  AddressBook addresses_;
  Orders orders_;
  Membership membership_;
  IdBoard ids_;
  Timer next_tick_{loop_};
  Timer give_up_{loop_};
  uint32_t prepared_hosts_ = 0;
  uint32_t master_port_ = 0;
  bool started_ = false;
  Fleet fleet_;
};

Job::Job(const Options& options)
    : options_(options),
      signals_(loop_, watched_signals(), [this](int number) { signalled(number); }),
      console_(loop_, [this](int fd, int error) { output_failed(fd, error); }),
      addresses_(options.hosts.size()),
      orders_(options, addresses_),
      membership_(options.hosts, {.host_timeout = kSilenceLimit}),
      fleet_(loop_, console_, options,
             {.on_connected =
                  [this](uint32_t host) {
                    log(concat("reached the agent on ", name(host)));
                    feed(event::Heard{host});
                    fleet_.send(host, orders_.setup(host));
                  },
              .on_message = [this](uint32_t host, const wire::FromAgent& message) { hear(host, message); },
              .on_lost =
                  [this](uint32_t host, const std::string& why) {
                    feed(event::HostLost{host, why});
                  },
              .on_done = [this](uint32_t host) { feed(event::HostDone{host}); },
              .on_all_gone = [this] { conclude(); }}) {
  if (options.verbose)
    log_.emplace([this](std::string line) { console_.write(STDERR_FILENO, std::move(line)); });
}

int Job::run() {
  tick();
  loop_.run();
  return membership_.verdict().status();
}

void Job::feed(const Event& event) {
  for (const Action& action : membership_.on(event, now())) {
    std::visit([this](const auto& which) { perform(which); }, action);
  }
}

void Job::hear(uint32_t host, const wire::FromAgent& message) {
  feed(event::Heard{host});
  const Generation generation = Generation::of(message);
  switch (message.body_case()) {
    case wire::FromAgent::kPrepared: return prepared(host, message.prepared());
    case wire::FromAgent::kProbed: return probed(host, message.probed());
    case wire::FromAgent::kJoined: return feed(event::Joined{{host, message.joined().slot()}});
    case wire::FromAgent::kLeft: {
      const wire::Left& left = message.left();
      return feed(event::Left{{host, left.slot()}, generation, cause_of(left), left.reason()});
    }
    case wire::FromAgent::kEnded: {
      const wire::Ended& ended = message.ended();
      log(ended.reason());
      return feed(event::Ended{{host, ended.slot()},
                               static_cast<int>(ended.status()),
                               ended.reason(),
                               ended.stopped(),
                               ended.aborted()});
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
    case wire::FromAgent::kFault: return feed(event::Fault{message.fault().reason()});
    case wire::FromAgent::BODY_NOT_SET: return;
  }
}

void Job::prepared(uint32_t host, const wire::Prepared& prepared) {
  addresses_.enter(
      host,
      {{prepared.addresses().begin(), prepared.addresses().end()}, prepared.port(), prepared.machine()});
  if (host == 0) master_port_ = prepared.master_port();
  if (!orders_.spans_machines()) return feed(event::HostReady{host});
  if (++prepared_hosts_ < fleet_.size()) return;
  for (uint32_t each = 0; each < fleet_.size(); ++each) fleet_.send(each, orders_.probe(each));
}

void Job::probed(uint32_t host, const wire::Probed& probed) {
  for (const wire::Contact& target : probed.targets()) {
    addresses_.confirm(target.host(), {target.addresses().begin(), target.addresses().end()});
    for (const std::string& address : target.addresses()) {
      log(concat(name(host), " reaches ", name(target.host()), " at ", address));
    }
  }
  feed(event::HostReady{host});
}

void Job::signalled(int number) {
  if (number == SIGUSR1 || number == SIGUSR2) return fleet_.broadcast(Orders::signal(number));
  feed(event::Interrupted{number});
  const Duration patience = give_up_.pending() ? kStallAllowance : kGracePeriod + kStallAllowance;
  give_up_.start(patience, [this] {
    fleet_.release_all();
    give_up_.start(kStallAllowance, [this] { loop_.stop(); });
  });
}

void Job::output_failed(int fd, int error) {
  const std::string what = concat("cannot write to standard ", fd == STDOUT_FILENO ? "output" : "error");
  // A reader that has had enough, such as `head`, ends the job as it would end any command. A full disk does
  // not.
  if (error == EPIPE) return feed(event::Fault{concat(what, ": its reader has gone"), 128 + SIGPIPE});
  console_.write(STDERR_FILENO,
                 concat("roundel: ", what, ": ", errno_text(error), "; the job goes on without it\n"));
}

void Job::tick() {
  fleet_.broadcast(Orders::heartbeat());
  feed(event::Tick{});
  next_tick_.start(kHeartbeat, [this] { tick(); });
}

void Job::conclude() {
  next_tick_.cancel();
  const auto elapsed = std::chrono::duration_cast<Duration>(now() - begun_);
  // The verdict waits for the workers' output, since a failure to write that can change it.
  console_.write(STDERR_FILENO, "", [this, elapsed] {
    console_.write(STDERR_FILENO, membership_.verdict().summary(elapsed) + fleet_.last_words(),
                   [this] { loop_.stop(); });
  });
}

void Job::perform(const action::Start& /*start*/) {
  log("every host is ready; starting the workers");
  started_ = true;
  for (uint32_t host = 0; host < fleet_.size(); ++host) fleet_.send(host, orders_.start(host, master_port_));
}

void Job::perform(const action::Form& form) {
  log(concat("formed generation ", form.generation.epoch, '.', form.generation.counter));
  ids_.begin(form.generation);
  fleet_.broadcast(orders_.formation(form));
}

void Job::perform(const action::Refuse& refuse) { fleet_.send(refuse.worker.host, Orders::refuse(refuse)); }

void Job::perform(const action::Abort& abort) { fleet_.broadcast(Orders::abort(abort)); }

void Job::perform(const action::Stop& stop) {
  log(concat("stopping the workers with ", signal_name(stop.signal)));
  for (uint32_t host = 0; host < fleet_.size(); ++host) fleet_.send(host, Orders::stop(host, stop));
}

void Job::perform(const action::Drop& drop) {
  log(concat("lost ", name(drop.host)));
  fleet_.release(drop.host);
}

void Job::perform(const action::Finish& /*finish*/) {
  if (started_) return fleet_.broadcast(Orders::finish());
  fleet_.release_all();
}

}  // namespace

int run_job(const Options& options) {
  raise_descriptor_limit();
  return Job(options).run();
}

}  // namespace roundel::launcher
