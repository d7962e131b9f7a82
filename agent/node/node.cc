#include "agent/node/node.h"

#include <sys/statvfs.h>
#include <unistd.h>

#include "agent/daemon/daemon.h"
#include "agent/node/launcher_process.h"
#include "agent/node/registrant.h"
#include "agent/node/registrar.h"
#include "common/concat.h"
#include "control/descriptors.h"
#include "control/log.h"
#include "control/protocol.h"
#include "control/secret.h"
#include "control/signals.h"

namespace roundel::agent {
namespace {

// For a log whose reader has stalled.
constexpr Duration kTimeToFlush{3'000};
constexpr uint32_t kMostLaunchers = 10;

void check_shared_memory(size_t gpus, bool is_pod) {
  constexpr uint64_t kEnoughMiB = 1024;
  struct statvfs room {};
  if (gpus == 0 || ::statvfs("/dev/shm", &room) != 0) return;
  const uint64_t mebibytes = uint64_t{room.f_blocks} * room.f_frsize >> 20;
  if (mebibytes >= kEnoughMiB) return;
  log(concat("/dev/shm has only ", mebibytes, " MiB. Roundel does not use it, but NCCL does, and may fail; ",
             is_pod ? "mount an emptyDir with `medium: Memory` there" : "give the container more"),
      LogLevel::kWarning);
}

void put_own_program(const NodeProgram& own, const std::string& directory, wire::Setup& setup) {
  setup.set_directory(directory);
  setup.mutable_command()->Assign(own.command.begin(), own.command.end());
  setup.set_entry(static_cast<wire::Setup::Entry>(own.entry));
  for (const std::string& variable : own.exports) setup.add_environment(variable);
  if (!own.input.empty()) setup.set_input(own.input);
  if (!own.interfaces.empty())
    setup.mutable_interfaces()->Assign(own.interfaces.begin(), own.interfaces.end());
  if (own.first_port != 0) setup.set_first_port(own.first_port);
  if (own.last_port != 0) setup.set_last_port(own.last_port);
  if (!own.bind) setup.set_bind(false);
}

bool may_be_master(const NodeOptions& options) {
  if (!options.rendezvous || options.rendezvous->master_address.empty()) return false;
  const NodeRendezvous& rendezvous = *options.rendezvous;
  if (!rendezvous.is_named || rendezvous.is_named()) return true;
  if (rendezvous.is_elected) return false;
  log(concat("--node-rank 0 makes this node the master, although ", rendezvous.master.front(),
             " is not one of its addresses. If another node has that rank too, each starts a job of its own; "
             "give each node its own --node-rank, or leave that out"),
      LogLevel::kWarning);
  return true;
}

std::vector<std::string> addresses_to_try(const NodeOptions& options, bool masters_too) {
  if (!masters_too) return options.addresses;
  const NodeRendezvous& rendezvous = options.rendezvous.value();
  std::vector<std::string> addresses{rendezvous.master_address};
  if (rendezvous.is_elected)
    addresses.insert(addresses.end(), options.addresses.begin(), options.addresses.end());
  return addresses;
}

/// A node's life, from waiting for the others to its exit status.
class NodeLife {
 public:
  NodeLife(const NodeOptions& options, const std::function<NodeOutput(EventLoop&)>& open_output);
  [[nodiscard]] int run();

 private:
  void listening(const Daemon::Listening& listening);
  [[nodiscard]] wire::Registration describe() const;
  void be_master();
  void register_with_master();
  void roster_changed();
  void launcher_ended(Exit exit);
  void end_as_master(int status, const std::string& reason);
  [[nodiscard]] bool master_lost();
  void await_launcher(Duration patience);
  [[nodiscard]] bool amend(wire::ToAgent& command);
  void signalled(int number);
  void job_over(const JobSession::Ending& ending);
  void fail(int status, const std::string& reason);
  void settle(int status);
  void exit_if_done();

  const NodeOptions& options_;
  EventLoop loop_;
  SignalWatch signals_;  ///< Ahead of the members that start threads.
  Log log_;
  NodeOutput output_;
  std::string name_ = options_.name;
  std::string instance_ = random_bytes(8);
  std::string directory_ = working_directory();
  bool may_be_master_ = may_be_master(options_);
  Daemon::Listening listening_;
  std::optional<int> status_;
  bool has_had_job_ = false;
  bool is_stopped_ = false;  ///< The launcher has had a signal, or has come to a verdict.
  bool owes_verdict_ = false;
  uint32_t launchers_ = 0;
  Timer deadline_{loop_};
  Timer end_of_drain_{loop_};
  std::optional<LauncherProcess> launcher_;
  Daemon daemon_;
  std::optional<Registrar> registrar_;  ///< On the master. The others have the next.
  std::optional<Registrant> registrant_;
};

NodeLife::NodeLife(const NodeOptions& options, const std::function<NodeOutput(EventLoop&)>& open_output)
    : options_(options),
      signals_(loop_, job_signals(), [this](int number) { signalled(number); }),
      log_(options.is_verbose ? LogLevel::kInfo : LogLevel::kWarning, true,
           [](const std::string& line) { (void)write_all(STDERR_FILENO, line); }),
      output_(open_output(loop_)),
      daemon_(loop_,
              {.addresses = addresses_to_try(options, may_be_master_),
               .key = options.key,
               .node_name = options.name,
               .hooks = {.show = output_.show, .amend = std::bind_front(&NodeLife::amend, this)}},
              {.on_listening = std::bind_front(&NodeLife::listening, this),
               .on_job =
                   [this] {
                     has_had_job_ = true;
                     deadline_.cancel();
                   },
               .on_job_over = std::bind_front(&NodeLife::job_over, this),
               .on_registration =
                   [this](std::unique_ptr<Stream> stream) {
                     if (registrar_) registrar_->attach(std::move(stream));
                   }}) {}

int NodeLife::run() {
  loop_.run();
  return status_.value_or(kOwnFailureStatus);
}

void NodeLife::listening(const Daemon::Listening& listening) {
  listening_ = listening;
  check_shared_memory(listening.gpus, options_.is_pod);
  if (status_) return;
  if (!options_.rendezvous) {
    log(concat(name_, " waits on port ", listening.port,
               " for the launcher, which is the pod that has ROUNDEL_POD_ROLE=launcher"));
    return await_launcher(options_.patience);
  }
  may_be_master_&& listening.address == options_.rendezvous->master_address ? be_master()
                                                                            : register_with_master();
}

wire::Registration NodeLife::describe() const {
  const NodeRendezvous& rendezvous = options_.rendezvous.value();
  wire::Registration node;
  node.set_protocol(wire::AGENT_PROTOCOL_CURRENT);
  node.set_version(ROUNDEL_VERSION);
  node.set_instance(instance_);
  node.set_name(name_);
  if (rendezvous.rank) node.set_rank(*rendezvous.rank);
  node.set_host(rendezvous.own_host);
  node.set_port(listening_.port);
  node.set_slots(rendezvous.slots);
  node.mutable_ranks()->Assign(rendezvous.ranks.begin(), rendezvous.ranks.end());
  node.set_counts_gpus(rendezvous.counts_gpus);
  node.set_needs_gpu(rendezvous.needs_gpu);
  node.set_gpus(listening_.gpus);
  node.set_has_job(!daemon_.is_idle());
  node.set_job(rendezvous.job);
  node.set_least_nodes(rendezvous.least_nodes);
  node.set_most_nodes(rendezvous.most_nodes);
  node.mutable_settings()->Assign(rendezvous.settings.begin(), rendezvous.settings.end());
  return node;
}

void NodeLife::be_master() {
  log(concat(name_, " is the master, on port ", listening_.port));
  wire::Registration own = describe();
  const std::string host = listening_.address.substr(0, listening_.address.rfind(':'));
  own.set_host(host == "[::]" ? "127.0.0.1" : host);
  registrar_.emplace(loop_, options_, std::move(own),
                     Registrar::Callbacks{.on_roster = [this] { roster_changed(); },
                                          .on_timeout =
                                              [this](const std::string& reason) {
                                                log(reason, LogLevel::kError);
                                                end_as_master(kOwnFailureStatus, reason);
                                              }});
}

void NodeLife::register_with_master() {
  log(concat(name_, " waits on port ", listening_.port, " for the launcher, which runs on the master"));
  const auto admitted = [this](const std::string& name) {
    if (!daemon_.is_idle() || status_) return;
    daemon_.rename(name_ = name);
    await_launcher(std::max(options_.patience, kRegistrationSilence));
  };
  registrant_.emplace(loop_, options_.rendezvous.value(), options_.key,
                      Registrant::Callbacks{.describe = [this] { return describe(); },
                                            .on_admitted = admitted,
                                            .on_lost = [this] { return master_lost(); },
                                            .on_over = std::bind_front(&NodeLife::fail, this)});
  await_launcher(options_.is_pod ? options_.patience : options_.rendezvous.value().timeout);
}

void NodeLife::roster_changed() {
  if (status_) return;
  if (!launcher_) {
    ++launchers_;
    const auto on_ending = [this] {
      registrar_.value().stop_admitting();
      is_stopped_ = true;
    };
    launcher_.emplace(loop_, options_.rendezvous.value(), on_ending,
                      [this](Exit exit) { launcher_ended(exit); });
  }
  launcher_->send(registrar_.value().roster());
}

void NodeLife::launcher_ended(Exit exit) {
  launcher_.reset();
  const std::string how = "the launcher " + exit.describe();
  if (exit.signal != 0 && !is_stopped_ && options_.outlives_launcher && !daemon_.is_idle() &&
      launchers_ < kMostLaunchers) {
    log(how + "; another takes over", LogLevel::kWarning);
    return roster_changed();
  }
  if (exit.signal != 0) log(how, LogLevel::kError);
  end_as_master(exit.status(), concat(how, "; see the output of the master, ", name_));
}

void NodeLife::end_as_master(int status, const std::string& reason) {
  owes_verdict_ = true;
  registrar_.value().end(status, reason, [this] {
    owes_verdict_ = false;
    exit_if_done();
  });
  daemon_.end_jobs("has lost its launcher");
  settle(status);
}

bool NodeLife::master_lost() {
  if (!has_had_job_ || options_.awaits_new_launcher) return true;
  if (daemon_.is_idle()) fail(kOwnFailureStatus, "the master has gone; see its output");
  return false;
}

void NodeLife::await_launcher(Duration patience) {
  deadline_.start(patience, [this, patience] {
    const std::string late = concat("no launcher has come in ", whole_seconds(patience), " s");
    fail(kOwnFailureStatus,
         registrant_ ? concat(late, " from ", registrant_->awaited(),
                              "; check that it runs there, and that this node can reach that port")
                     : late +
                           ", which is --launcher-timeout; look at its log, and check that the Service "
                           "selects this pod");
  });
}

bool NodeLife::amend(wire::ToAgent& command) {
  for (const wire::Start::Worker& worker : command.start().workers())
    output_.place(worker.rank(), worker.slot(), name_);
  // Only a pod gets what -x gives its launcher.
  if (command.has_setup() && !options_.is_pod) command.mutable_setup()->clear_environment();
  if (command.has_setup()) put_own_program(options_.program, directory_, *command.mutable_setup());
  return command.has_setup();
}

void NodeLife::signalled(int number) {
  if (options_.ignores_signals) return;
  if (launcher_ && !is_for_workers(number)) {
    is_stopped_ = true;
    return launcher_->signal(number);
  }
  if (number == SIGTERM && options_.drain_timeout && !end_of_drain_.pending()) {
    end_of_drain_.start(*options_.drain_timeout, [this] {
      log(concat(name_, " leaves before it has drained, since its grace period is ending"),
          LogLevel::kWarning);
      // Its workers end with the container. Kubernetes must not have to kill that.
      ::_exit(status_.value_or(kSteppedAsideStatus));
    });
  }
  daemon_.signal(number);
  if (daemon_.is_stopping() && daemon_.is_idle())
    settle(options_.is_elastic && !registrar_ ? kSteppedAsideStatus : kSignalledStatus + number);
}

void NodeLife::job_over(const JobSession::Ending& ending) {
  if (registrar_ || status_ || !daemon_.is_idle()) return exit_if_done();
  if (ending.verdict) {
    const int status = static_cast<int>(ending.verdict->status());
    if (status != 0) log("the job failed: " + ending.verdict->reason(), LogLevel::kError);
    return settle(options_.rendezvous ? status : elastic_pod_status(status));
  }
  if (options_.is_elastic && daemon_.is_stopping()) return settle(kSteppedAsideStatus);
  if (ending.timed_out) return fail(kOwnFailureStatus, "no launcher has come back within --launcher-timeout");
  if (daemon_.is_stopping()) return settle(kOwnFailureStatus);
  // While the master is there, it will tell how the job ends.
  if (registrant_ && registrant_->is_stopped())
    return fail(kOwnFailureStatus, "the master has gone; see its output");
  // A pod that the job has let go must not fail it by timing out.
  if (registrant_ || !ending.was_released) await_launcher(options_.patience);
}

void NodeLife::fail(int status, const std::string& reason) {
  if (status != 0 && !status_) log(reason, LogLevel::kError);
  if (status == 0 && !has_had_job_) log("the job has succeeded without this node", LogLevel::kWarning);
  daemon_.end_jobs("has ended on the master");
  settle(status);
}

void NodeLife::settle(int status) {
  status_ = status_.value_or(status);
  if (registrant_) registrant_->stop();
  exit_if_done();
}

void NodeLife::exit_if_done() {
  if (!status_ || !daemon_.is_idle() || owes_verdict_) return;
  daemon_.signal(SIGTERM);  // So that it takes no other job.
  deadline_.start(kTimeToFlush, [this] { loop_.stop(); });
  output_.show(0, false, "", [this] { loop_.stop(); });
}

}  // namespace

int serve_node(const NodeOptions& options, const std::function<NodeOutput(EventLoop&)>& open_output) {
  return NodeLife(options, open_output).run();
}

}  // namespace roundel::agent
