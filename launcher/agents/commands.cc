#include "launcher/agents/commands.h"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <memory>

#include "common/failure.h"
#include "control/child.h"
#include "control/secret.h"
#include "control/signals.h"
#include "control/split.h"
#include "launcher/agents/worker_environment.h"
#include "launcher/text/values.h"

namespace roundel::launcher {
namespace {

constexpr size_t kTokenBytes = 32;
// For a worker inside the runtime, between the news of a failure and SIGTERM.
constexpr Duration kReportTime{1'000};
// For a rank that left first and is still exiting, between its peers' failure and SIGTERM.
constexpr Duration kAwaitedTime{5'000};
// For a worker that has been told that it is not needed, until SIGTERM.
constexpr Duration kExitTime{30'000};
// The same for a spare, which has nothing to save.
constexpr Duration kSparesExitTime{3'000};
// Output on its way to the console, from all hosts together: what a slow reader costs the launcher in memory.
constexpr size_t kOutputBytes = size_t{16} << 20;
constexpr size_t kMaxOutputWindow = 8;
constexpr size_t kSmallChunkBytes = 64 << 10;
constexpr size_t kLargeChunkBytes = 256 << 10;
constexpr size_t kMaxHostsForLargeChunks = 16;
// The wait for a Batch stays well below the time that it saves the launcher, so a small job has none.
constexpr size_t kHostsPerBatchMs = 128;
constexpr size_t kLongestBatchMs = 100;

/// Whether the hosts need not have this machine's programs at the same paths.
bool hosts_have_own_programs(const ConnectOptions& connect) {
  return connect.runs_on_nodes() || !connect.ssh.remote_path.empty() || connect.slurm.may_enter_container();
}

/// A program's file, if the search of PATH leads to one outside the system's folders, such as a virtual
/// environment's. A host that lacks it must not quietly run the system's program of that name.
std::string expected_program(const std::string& name, const ProgramOptions& options,
                             const ConnectOptions& connect, const std::string& directory) {
  if (options.bundled || hosts_have_own_programs(connect)) return {};
  const char* search_path = std::getenv("PATH");
  const auto sets_path = [](const std::string& variable) { return variable.starts_with("PATH="); };
  if (search_path == nullptr || name.find('/') != std::string::npos ||
      std::any_of(options.exports.begin(), options.exports.end(), sets_path)) {
    return {};
  }
  std::string found = find_program(name, search_path, directory).value_or("");
  for (const char* folder :
       {"/bin/", "/sbin/", "/usr/bin/", "/usr/sbin/", "/usr/local/bin/", "/usr/local/sbin/"}) {
    if (found == folder + name) return {};
  }
  return found;
}

/// Remote hosts must have this machine's Python at the same path, unless they are said to have their own.
std::string expected_python(const ProgramOptions& options, const ConnectOptions& connect,
                            const std::string& directory) {
  if (hosts_have_own_programs(connect)) return {};
  const std::string own = variable(kOwnPythonVariable);
  return own.empty() ? expected_program("python3", options, connect, directory) : own;
}

}  // namespace

Commands::Commands(const HostTable& hosts, const ProgramOptions& program, const Policy& policy, Timing timing)
    : hosts_(hosts),
      program_(program),
      policy_(policy),
      timing_(timing),
      token_(random_bytes(kTokenBytes)),
      directory_(working_directory()),
      expected_python_(expected_python(program, hosts.options(), directory_)) {
  if (!program.command.empty())
    expected_program_ = expected_program(program.command.front(), program, hosts.options(), directory_);
  const auto since_1970 = std::chrono::system_clock::now().time_since_epoch();
  if (hosts.options().daemons && policy.rescales())
    epoch_ = std::chrono::duration_cast<Duration>(since_1970).count();
}

void Commands::take_charge(uint64_t epoch, const std::string& token) {
  is_in_charge_ = true;
  epoch_ = epoch;
  if (!token.empty()) token_ = token;
}

uint32_t Commands::job_id() const { return fingerprint(token_); }

// When a new launcher has to start its pods' workers afresh, a lost node may still hold the folder's lock.
uint32_t Commands::checkpoint_owner() const {
  const std::optional<DaemonOptions>& daemons = hosts_.options().daemons;
  return daemons && daemons->are_pods ? fingerprint(concat(daemons->domain, daemons->purpose)) : job_id();
}

std::string Commands::claim(uint32_t host) const {
  const DaemonOptions& daemons = hosts_.options().daemons.value();
  wire::ToAgent command;
  wire::Claim& claim = *command.mutable_claim();
  claim.set_protocol(wire::AGENT_PROTOCOL_CURRENT);
  claim.set_version(ROUNDEL_VERSION);
  claim.set_name(hosts_[host].name);
  claim.set_job(daemons.job_name);
  claim.set_slots(hosts_[host].slots);
  claim.set_gpu_slots(hosts_[host].gpu_slots);
  claim.set_heartbeat_ms(timing_.heartbeat.count());
  claim.set_absence_ms(timing_.host_timeout.count());
  if (policy_.rescales()) claim.set_launcher_timeout_ms(Duration(daemons.launcher_timeout).count());
  claim.set_epoch(epoch_);
  claim.set_is_fresh(!is_in_charge_);
  claim.set_purpose(daemons.purpose);
  claim.set_insists(daemons.is_named);
  return command.SerializeAsString();
}

std::string Commands::adopt(const wire::SessionSnapshot* newest) const {
  wire::ToAgent command;
  wire::Adopt& adopt = *command.mutable_adopt();
  adopt.set_epoch(epoch_);
  adopt.set_keeps(newest != nullptr);
  if (newest != nullptr && newest->has_formation()) {
    *adopt.mutable_generation() = newest->generation();
    *adopt.mutable_formation() = newest->formation();
  }
  return command.SerializeAsString();
}

std::string Commands::setup(uint32_t host, Purpose purpose) const {
  const ConnectOptions& connect = hosts_.options();
  wire::ToAgent command;
  wire::Setup& setup = *command.mutable_setup();
  setup.set_protocol(wire::AGENT_PROTOCOL_CURRENT);
  setup.set_version(ROUNDEL_VERSION);
  setup.set_host(host);
  setup.set_name(hosts_[host].name);
  setup.set_token(token_);
  setup.set_check_only(purpose == Purpose::kCheckup);
  setup.set_inventory_only(purpose == Purpose::kCount || purpose == Purpose::kListing);
  setup.set_full_inventory(purpose == Purpose::kCheckup || purpose == Purpose::kListing);
  // So that a driver that hangs is reported as such, before the whole host is given up.
  setup.set_inventory_ms(Duration(connect.start_timeout).count() / 2);
  setup.set_bind(program_.bind);
  setup.set_bundled(program_.bundled);
  setup.set_adopts(program_.adopts);
  setup.set_directory(directory_);
  if (purpose == Purpose::kJob) setup.set_input(program_.input);
  for (const std::string& word : program_.command) setup.add_command(word);
  setup.set_entry(static_cast<wire::Setup::Entry>(program_.entry));
  JobEnvironment environment =
      job_environment(program_, own_environment(), hosts_.route(host), connect.runs_on_nodes());
  for (std::string& variable : environment.variables) setup.add_environment(std::move(variable));
  for (std::string& variable : environment.account) setup.add_account_environment(std::move(variable));
  if (hosts_.route(host).remote()) {
    setup.set_expected_program(expected_program_);
    setup.set_python(expected_python_);
    for (std::string& folder : split(connect.ssh.remote_path, ':')) setup.add_path_front(std::move(folder));
  }
  for (const std::string& interface : program_.network.interfaces) setup.add_interfaces(interface);
  setup.set_first_port(program_.network.ports.first);
  setup.set_last_port(program_.network.ports.last);
  setup.set_network(hosts_.spans_machines() ? wire::Setup::ANY : wire::Setup::LOOPBACK);
  setup.set_accept_links(hosts_.all().size() > 1 || policy_.discovers);
  setup.set_pick_master_port(host == 0 || !policy_.is_static());
  // Not where the job itself may be using the port by now.
  if (host == 0 && !policy_.rescales()) setup.set_master_port(program_.network.master_port);
  setup.set_is_dispensable(!policy_.is_static());
  if (policy_.rescales()) setup.set_frozen_ms(timing_.host_timeout.count());
  setup.set_link_timeout_ms(timing_.link_timeout().count());
  setup.set_heartbeat_ms(timing_.heartbeat.count());
  setup.set_batch_ms(std::min<size_t>(hosts_.all().size() / kHostsPerBatchMs, kLongestBatchMs));
  setup.set_silence_ms(timing_.silence_limit.count());
  setup.set_grace_ms(program_.grace_period.count());
  const size_t chunk_bytes =
      hosts_.all().size() <= kMaxHostsForLargeChunks ? kLargeChunkBytes : kSmallChunkBytes;
  setup.set_chunk_bytes(chunk_bytes);
  setup.set_output_window(
      std::clamp<size_t>(kOutputBytes / chunk_bytes / hosts_.all().size(), 1, kMaxOutputWindow));
  return command.SerializeAsString();
}

std::string Commands::probe(const std::vector<uint32_t>& targets, uint64_t diagnosis) const {
  wire::ToAgent command;
  command.mutable_probe()->set_diagnosis(diagnosis);
  for (const uint32_t target : targets) *command.mutable_probe()->add_targets() = hosts_.contact(target);
  return command.SerializeAsString();
}

std::vector<Host> Commands::hosts_of(const std::vector<action::Form::Member>& ring) const {
  std::vector<Host> hosts;
  hosts.reserve(ring.size());
  for (const auto& [host, slots] : ring)
    hosts.push_back({hosts_[host].name, static_cast<uint32_t>(slots.size())});
  return hosts;
}

std::map<uint32_t, std::string> Commands::start(const action::Start& start,
                                                std::optional<WorkerId> reader) const {
  const AddressBook::Entry& first = hosts_.addresses[start.plan.front().host];
  const Master master{first.addresses.at(0), first.master_port};
  const Attempt attempt{job_id(), start.restarts, policy_.max_restarts};
  const std::vector<std::vector<RankInfo>> all_ranks = place_workers(hosts_of(start.plan));
  const ConnectOptions& connect = hosts_.options();
  std::optional<SlurmEnvironment> slurm;
  if (connect.daemons ? connect.daemons->are_slurm_tasks : connect.slurm.stands_in_for_srun)
    slurm.emplace(hosts_of(start.plan), connect.slurm);
  // A spare sleeps, and needs no cores.
  uint32_t most_members = policy_.spares == 0 ? UINT32_MAX : policy_.max_size;
  if (const uint32_t slots = count_slots(hosts_.all());
      slots > policy_.spares && policy_.spares != 0 && !policy_.discovers)
    most_members = std::min(most_members, slots - policy_.spares);
  std::map<WorkerId, RankInfo> places;
  for (size_t position = 0; position < start.plan.size(); ++position) {
    const auto& [host, slots] = start.plan[position];
    for (size_t i = 0; i < slots.size(); ++i) places[{host, slots[i]}] = all_ranks[position][i];
  }
  std::map<uint32_t, std::string> commands;
  for (auto next = start.tags.begin(); next != start.tags.end();) {
    const uint32_t host = next->first.host;
    HostEnvironment shared = host_environment(program_, hosts_.addresses[host], master, attempt);
    if (policy_.has_checkpoints) {
      shared.assigned.push_back(concat("ROUNDEL_JOB_ID=", job_id()));
      shared.assigned.push_back(concat("ROUNDEL_CHECKPOINT_OWNER=", checkpoint_owner()));
    }
    // NVIDIA requires this of a process that goes on after an abort.
    if (policy_.rescales()) shared.defaults.emplace_back("NCCL_NVLS_ENABLE=0");
    wire::ToAgent command;
    wire::Start& message = *command.mutable_start();
    message.set_cores_per_worker(hosts_.cores.share(host, most_members));
    message.set_batch(start.batch);
    message.set_slots(hosts_[host].slots);
    for (const std::string& variable : shared.defaults) message.add_defaults(variable);
    for (; next != start.tags.end() && next->first.host == host; ++next) {
      const auto& [id, tag] = *next;
      wire::Start::Worker& worker = *message.add_workers();
      worker.set_slot(id.slot);
      worker.set_rank(tag);
      worker.set_reads_input(id == reader);
      worker.set_is_spare(start.spares.contains(id));
      if (policy_.rescales()) {
        worker.add_environment(concat("ROUNDEL_TAG=", tag));
        worker.add_environment(
            concat("ROUNDEL_ROLE=", start.as_newcomers || worker.is_spare() ? "newcomer" : "member"));
      }
      // Until it has a rank, a spare passes for the last, which has no duties in most programs.
      RankInfo ranks = worker.is_spare() ? all_ranks.back().back() : places.at(id);
      ranks.local_rank = id.slot;
      if (worker.is_spare()) ranks.local_size = std::max(ranks.local_size, id.slot + 1);
      for (const std::string& variable : shared.assigned) worker.add_environment(variable);
      for (std::string& variable : worker_environment(ranks, hosts_[host].name, start.plan.size()))
        worker.add_environment(std::move(variable));
      if (!slurm) continue;
      for (std::string& variable : slurm->of_worker(ranks)) worker.add_environment(std::move(variable));
    }
    commands[host] = command.SerializeAsString();
  }
  return commands;
}

std::string Commands::formation(const action::Form& form) const {
  std::map<std::string, uint32_t> workers_by_machine;
  const auto machine_of = [this](uint32_t host) {
    return hosts_.addresses[host].machine.empty() ? hosts_[host].name : hosts_.addresses[host].machine;
  };
  for (const auto& [host, slots] : form.ring) workers_by_machine[machine_of(host)] += slots.size();
  wire::ToAgent command;
  form.generation.stamp(command);
  for (const auto& [host, slots] : form.ring) {
    wire::Formation::Member& member = *command.mutable_formation()->add_members();
    *member.mutable_contact() = hosts_.contact(host);
    member.mutable_slots()->Add(slots.begin(), slots.end());
    member.set_workers_on_machine(workers_by_machine[machine_of(host)]);
    member.set_rack(hosts_[host].rack);
    member.set_leaves(form.leaving.contains({host, slots.front()}));
  }
  return command.SerializeAsString();
}

std::string Commands::refuse(const action::Refuse& refuse) {
  wire::ToAgent command;
  command.mutable_refuse()->set_slot(refuse.worker.slot);
  command.mutable_refuse()->set_reason(refuse.reason);
  command.mutable_refuse()->set_too_early(refuse.is_too_early);
  return command.SerializeAsString();
}

std::string Commands::dismiss(const action::Dismiss& dismiss) {
  wire::ToAgent command;
  command.mutable_dismiss()->set_slot(dismiss.worker.slot);
  command.mutable_dismiss()->set_reason(dismiss.reason);
  if (dismiss.is_waiting)
    command.mutable_dismiss()->set_exit_ms((dismiss.is_spare ? kSparesExitTime : kExitTime).count());
  return command.SerializeAsString();
}

std::string Commands::kill(const action::Kill& kill) {
  wire::ToAgent command;
  command.mutable_kill()->set_slot(kill.worker.slot);
  command.mutable_kill()->set_because(kill.because);
  return command.SerializeAsString();
}

std::string Commands::save(const action::Save& save) {
  wire::ToAgent command;
  command.mutable_save()->set_slot(save.worker.slot);
  command.mutable_save()->mutable_save()->set_kind(static_cast<wire::Save::Kind>(save.kind));
  return command.SerializeAsString();
}

std::string Commands::change(const action::Change& change) {
  wire::ToAgent command;
  change.generation.stamp(command);
  command.mutable_change();
  return command.SerializeAsString();
}

std::string Commands::abort(const action::Abort& abort) {
  wire::ToAgent command;
  abort.generation.stamp(command);
  command.mutable_abort()->set_rank(abort.rank);
  command.mutable_abort()->set_reason(abort.reason);
  command.mutable_abort()->set_orderly(abort.orderly);
  return command.SerializeAsString();
}

std::string Commands::stop(uint32_t host, const action::Stop& stop) {
  wire::ToAgent command;
  command.mutable_stop()->set_signal(signal_name(stop.signal));
  if (stop.after_report) command.mutable_stop()->set_report_ms(kReportTime.count());
  if (stop.awaited && stop.awaited->host == host) {
    (*command.mutable_stop()->mutable_delay_ms())[stop.awaited->slot] = kAwaitedTime.count();
  }
  return command.SerializeAsString();
}

std::string Commands::id(Generation generation, const std::string& key, const std::string& value) {
  wire::ToAgent command;
  generation.stamp(command);
  command.mutable_id()->set_key(key);
  command.mutable_id()->set_value(value);
  return command.SerializeAsString();
}

std::string Commands::finding(Generation generation, uint32_t rank, const std::string& reason) {
  wire::ToAgent message;
  generation.stamp(message);
  message.mutable_inquiry()->set_rank(rank);
  message.mutable_inquiry()->set_finding(reason);
  return message.SerializeAsString();
}

std::string Commands::inquiry(Generation generation, uint64_t number) {
  wire::ToAgent message;
  generation.stamp(message);
  message.mutable_inquiry()->set_number(number);
  return message.SerializeAsString();
}

std::string Commands::list_gpus() {
  wire::ToAgent command;
  command.mutable_list_gpus();
  return command.SerializeAsString();
}

std::string Commands::keeps_ranks() {
  wire::ToAgent command;
  command.mutable_keeps_ranks();
  return command.SerializeAsString();
}

std::string Commands::signal(int number) {
  wire::ToAgent command;
  command.mutable_signal()->set_name(signal_name(number));
  return command.SerializeAsString();
}

std::string Commands::input(const std::string& chunk) {
  wire::ToAgent command;
  command.mutable_input()->set_data(chunk);
  return command.SerializeAsString();
}

std::string Commands::finish(const Verdict* verdict) {
  wire::ToAgent command;
  wire::Finish& finish = *command.mutable_finish();
  if (verdict != nullptr) {
    finish.mutable_verdict()->set_status(verdict->status());
    finish.mutable_verdict()->set_reason(verdict->cause().reason);
  }
  return command.SerializeAsString();
}

}  // namespace roundel::launcher
