#include "agent/host_job.h"

#include <fcntl.h>

#include <numeric>

#include "agent/host/cores.h"
#include "agent/net/job_network.h"
#include "common/failure.h"
#include "control/affinity.h"
#include "control/descriptors.h"

namespace roundel::agent {
namespace {

// What a shell gives for a command that it found but could not run.
constexpr int kCannotRunStatus = 126;
// For workers inside the runtime, between the news that the launcher is gone and SIGTERM.
constexpr Duration kLastReport{500};
// For the newest commit to be written then.
constexpr Duration kLastCheckpoint{60'000};

std::string machine_id() {
  const std::string id = read_file("/proc/sys/kernel/random/boot_id");
  return id.substr(0, id.find('\n'));
}

}  // namespace

HostJob::HostJob(EventLoop& loop, const wire::Setup& setup, const wire::Inventory& inventory,
                 ToLauncher to_launcher, ToOutput to_output)
    : loop_(loop),
      to_launcher_(std::move(to_launcher)),
      to_output_(std::move(to_output)),
      self_{setup.name(), setup.token(), std::min(kLongestLinkTimeout, Duration(setup.link_timeout_ms()))},
      is_dispensable_(setup.is_dispensable()),
      has_checkpoints_(job_variables(setup).contains("ROUNDEL_CHECKPOINT_DIR")),
      command_(setup),
      shared_input_(setup.input().empty() ? Fd() : make_memory_file(setup.input(), "keep the --stdin-file")),
      gpus_to_bind_to_(setup.bind() ? &inventory : nullptr),
      memory_kills_(loop, cgroups_, [this](const std::string& news) { remark(self_.name + news, true); }),
      links_(setup.accept_links() ? std::make_unique<Links>(loop, self_, network_of(setup), ports_of(setup))
                                  : nullptr),
      workers_(loop, setup.name(), links_.get(), to_launcher_,
               [this](uint32_t slot) { adopted_ ? adopted_->kill(slot) : supervisor_.kill(slot); }),
      output_(loop, setup.output_window(), setup.chunk_bytes(),
              [this](uint32_t rank, bool is_stderr, std::string data) {
                wire::OutputChunk chunk;
                chunk.set_rank(rank);
                chunk.set_is_stderr(is_stderr);
                chunk.set_data(std::move(data));
                to_output_(chunk);
              }),
      supervisor_(
          loop, Duration(setup.grace_ms()), [this](uint32_t slot) { return workers_.is_member(slot); },
          [this](uint32_t slot, Exit exit, bool stopped) { ended(slot, exit, stopped); }),
      slot_gpus_(loop, setup, to_launcher_),
      variable_server_(loop, [this](uint32_t slot) { return workers_.is_inside_runtime(slot); }) {
  supervisor_.share_reaping([this](pid_t child) {
    return slot_gpus_.collect(child) || (gpu_health_ && gpu_health_->collect(child));
  });
  workers_.set_timeouts(Duration(setup.frozen_ms()), Duration(setup.link_timeout_ms()));
  if (is_dispensable_) supervisor_.end_groups_with_their_workers();
  if (setup.frozen_ms() != 0)
    supervisor_.report_deaths_early([this](uint32_t slot, Exit exit) { ended(slot, exit, false, true); });
  if (setup.adopts()) {
    adopted_.emplace(loop, std::bind_front(&HostJob::adopted_worker_ended, this), [this] {
      throw Failure(Failure::Kind::kAborted, "the adopter on ", self_.name, " has ended");
    });
  }
  if (setup.pick_master_port()) master_port_ = bind_master_port(setup);
  if (is_dispensable_ && GpuQuery::may_find_gpus(setup)) watch_gpus(setup);
  answer_prepared(setup);
}

void HostJob::watch_gpus(const wire::Setup& setup) {
  gpu_health_.emplace(loop_, setup, [this](uint32_t slot, const std::string& what) {
    wire::FromAgent message;
    message.mutable_gpu_fault()->set_slot(slot);
    message.mutable_gpu_fault()->set_reason("its GPU " + what);
    to_launcher_(message);
  });
}

void HostJob::answer_prepared(const wire::Setup& setup) {
  wire::FromAgent message;
  wire::Prepared& prepared = *message.mutable_prepared();
  describe_network(setup, prepared);
  if (links_) prepared.set_port(links_->port());
  if (master_port_) prepared.set_master_port(port_of(master_port_.get()));
  prepared.set_machine(machine_id());
  for (const auto& [id, cores] : core_pools(cgroups_)) {
    wire::Prepared::CorePool& pool = *prepared.add_core_pools();
    pool.set_id(id);
    pool.set_cores(cores);
  }
  to_launcher_(message);
}

void HostJob::obey(const wire::ToAgent& command) {
  wire::Refusal refusal;
  switch (command.body_case()) {
    case wire::ToAgent::kListGpus: return slot_gpus_.list();
    case wire::ToAgent::kProbe: return probe(command.probe());
    case wire::ToAgent::kStart: return start(command.start());
    case wire::ToAgent::kFormation:
      if (adopted_) bindings_ = find_bindings(workers_.channels().processes());
      return workers_.form(Generation::of(command), command.formation(), bindings_);
    case wire::ToAgent::kRefuse:
      refusal.set_too_early(command.refuse().too_early());
      return workers_.refuse(command.refuse().slot(), command.refuse().reason(), refusal);
    case wire::ToAgent::kKill: return workers_.evict(command.kill().slot(), command.kill().because());
    case wire::ToAgent::kSave: return workers_.channels().save(command.save().slot(), command.save().save());
    case wire::ToAgent::kKeepsRanks: return workers_.note_keeps_ranks();
    case wire::ToAgent::kInspect: return workers_.channels().inspect(command.inspect());
    case wire::ToAgent::kAbort: return workers_.abort(Generation::of(command), command.abort());
    case wire::ToAgent::kId: return workers_.learn(Generation::of(command), command.id());
    case wire::ToAgent::kInquiry:
    case wire::ToAgent::kChange: {
      wire::ToWorker message;
      if (command.has_change()) message.mutable_change();
      if (command.has_inquiry()) *message.mutable_inquiry() = command.inquiry();
      return workers_.tell_members(Generation::of(command), std::move(message));
    }
    case wire::ToAgent::kDismiss:
      refusal.set_dismissed(true);
      workers_.refuse(command.dismiss().slot(), command.dismiss().reason(), refusal);
      return supervisor_.stop_one(command.dismiss().slot(), Duration(command.dismiss().exit_ms()));
    case wire::ToAgent::kSignal: return supervisor_.signal(signal_number(command.signal().name()));
    case wire::ToAgent::kStop: return stop(command.stop());
    case wire::ToAgent::kFinish: return finish();
    case wire::ToAgent::kInput:
      if (input_) input_->feed(command.input().data());
      return;
    case wire::ToAgent::kSetup:
    case wire::ToAgent::kFormationSources:
    case wire::ToAgent::kLinkTest:
    case wire::ToAgent::kClaim:
    case wire::ToAgent::kAdopt:
    case wire::ToAgent::kFarewell:
    case wire::ToAgent::BODY_NOT_SET: return;
  }
}

void HostJob::abandon(const std::string& reason, Callback done) {
  output_.discard();
  workers_.close(reason);
  wire::Stop command;
  command.set_signal("SIGTERM");
  command.set_report_ms(kLastReport.count());
  const std::vector<uint32_t> writers = has_checkpoints_ ? workers_.find_writers() : std::vector<uint32_t>();
  for (const uint32_t slot : writers) (*command.mutable_delay_ms())[slot] = kLastCheckpoint.count();
  stop(command);
  wire::Save save;
  save.set_kind(wire::Save::LAST);
  for (const uint32_t slot : writers)
    workers_.channels().save(slot, save, [this, slot] { supervisor_.stop_one(slot, kLastReport); });
  gpu_health_.reset();
  supervisor_.sweep(std::move(done));
}

void HostJob::probe(const wire::Probe& probe) {
  const auto answer = std::make_shared<wire::FromAgent>();
  answer->mutable_probed()->set_diagnosis(probe.diagnosis());
  for (const wire::Contact& target : probe.targets()) {
    const auto dial = probes_.emplace(probes_.end());
    auto on_done = [this, answer, dial, host = target.host(), name = target.name(),
                    count = probe.targets_size()](Dial::Result result) {
      probes_.erase(dial);
      if (result.proven.empty() && !is_dispensable_) {
        wire::FromAgent message;
        message.mutable_fault()->set_reason(std::move(result.error));
        return to_launcher_(message);
      }
      wire::Contact& proven = *answer->mutable_probed()->add_targets();
      proven.set_host(host);
      proven.set_name(name);
      if (result.proven.empty()) answer->mutable_probed()->set_error(std::move(result.error));
      for (const std::string& address : result.proven) proven.add_addresses(address);
      if (answer->probed().targets_size() == count) to_launcher_(*answer);
    };
    dial->emplace(loop_, self_, contact_from(target), std::nullopt, std::move(on_done));
    if (probe.diagnosis() != 0) (*dial)->set_timeout(self_.link_timeout);
  }
}

void HostJob::start(const wire::Start& start) {
  master_port_.reset();
  for (const std::string& variable : start.defaults()) command_.set_default(variable);
  if (adopted_) return adopt(start);
  plan_bindings(start);
  for (const wire::Start::Worker& worker : start.workers()) {
    if (worker.is_spare()) check_spares_gpu(worker.slot());
    batches_[worker.slot()] = start.batch();
    error_files_.erase(worker.slot());  // Only now, since its last worker's children may have written later.
    std::vector<std::string> environment = workers_.expect(worker.slot(), worker.rank(), worker.is_spare());
    environment.insert(environment.end(), worker.environment().begin(), worker.environment().end());
    try {
      const Fd input = worker.reads_input() ? open_input() : open_shared_input();
      const Fd output = output_.open(worker.rank(), false);
      const Fd error = output_.open(worker.rank(), true);
      const uint32_t threads = bindings_.threads(worker.slot(), start.cores_per_worker());
      Spawn spawn =
          command_.spawn(environment, {{"OMP_NUM_THREADS", concat(threads)},
                                       {"TORCHELASTIC_ERROR_FILE", error_files_[worker.slot()].path()}});
      spawn.binding = bindings_.of(worker.slot());
      spawn.input = input.get();
      spawn.output = output.get();
      spawn.error = error.get();
      const pid_t process = supervisor_.start(worker.slot(), spawn);
      workers_.channels().set_process(worker.slot(), process);
      variable_server_.enter(worker.slot(), process, spawn);
      const std::string doubt = worker.rank() == 1 ? check_container_command(spawn.arguments) : "";
      if (!doubt.empty()) remark(doubt, true);
    } catch (const Failure& failure) {
      wire::Ended refused;
      refused.set_batch(start.batch());
      refused.set_status(kCannotRunStatus);
      workers_.end(worker.slot(), concat("did not start: ", failure.what()), std::move(refused));
    }
  }
}

void HostJob::adopt(const wire::Start& start) {
  for (const wire::Start::Worker& worker : start.workers()) {
    batches_[worker.slot()] = start.batch();
    std::vector<std::string> environment = workers_.expect(worker.slot(), worker.rank());
    environment.insert(environment.end(), worker.environment().begin(), worker.environment().end());
    adopted_->adopt(worker.slot(), command_.spawn(environment, {}).environment);
  }
}

void HostJob::adopted_worker_ended(uint32_t slot, std::optional<Exit> exit) {
  wire::Ended ended;
  ended.set_batch(batches_.at(slot));
  if (!exit) {
    // It may have been in the middle of an operation.
    ended.set_status(workers_.is_inside_runtime(slot) ? 1 : 0);
    return workers_.end(slot, "was killed, or has called _exit()", std::move(ended));
  }
  ended.set_status(exit->status());
  ended.set_stopped(is_stopping_ && (exit->signal == SIGTERM || exit->signal == SIGKILL));
  if (exit->signal != 0) ended.set_signal(signal_name(exit->signal));
  workers_.end(slot, exit->describe(), std::move(ended));
}

void HostJob::check_spares_gpu(uint32_t slot) {
  if (!checked_spare_slots_.insert(slot).second || !gpu_health_) return;
  gpu_health_->when_counted([this, slot](uint32_t gpus) {
    if (gpus == 0 || slot < gpus) return;
    remark(
        concat("the spare in slot ", slot, " on ", self_.name, " has no GPU of its own, since the host has ",
               gpus, "; if the job uses GPUs, lower -np or add a host"),
        true);
  });
}

void HostJob::plan_bindings(const wire::Start& start) {
  if (gpus_to_bind_to_ == nullptr) return;
  const wire::Inventory& inventory = *gpus_to_bind_to_;
  if (!inventory.fault().empty()) {
    return remark(concat("the workers on ", self_.name, " are not bound to NUMA nodes: ", inventory.fault(),
                         "; check nvidia-smi there, or use --bind-to none"),
                  true);
  }
  if (inventory.visible().empty()) return;
  std::vector<uint32_t> slots(start.slots());
  std::iota(slots.begin(), slots.end(), 0);
  bindings_ = Bindings(inventory, slots, Numa(), allowed_cores());
  for (const wire::Start::Worker& worker : start.workers()) {
    const std::optional<Binding> binding = bindings_.of(worker.slot());
    remark(concat("rank ", worker.rank(), " on ", self_.name,
                  binding ? concat(" is bound to NUMA node ", binding->node) : " is not bound"),
           false);
  }
}

void HostJob::remark(const std::string& text, bool is_warning) {
  wire::FromAgent message;
  message.mutable_remark()->set_text(text);
  message.mutable_remark()->set_is_warning(is_warning);
  to_launcher_(message);
}

// Opened anew, so that each worker has a position of its own.
Fd HostJob::open_shared_input() const {
  if (!shared_input_) return open_null();
  Fd file(::open(concat("/proc/self/fd/", shared_input_.get()).c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) throw_errno("open the --stdin-file");
  return file;
}

Fd HostJob::open_input() {
  Pipe pipe = make_pipe();
  input_.emplace(loop_, std::move(pipe.write), [this] {
    wire::FromAgent message;
    message.mutable_input_taken();
    to_launcher_(message);
  });
  return std::move(pipe.read);
}

void HostJob::ended(uint32_t slot, Exit exit, bool stopped, bool is_early) {
  const std::optional<std::string> lack_of_memory = stopped ? std::nullopt : memory_kills_.explain(exit);
  if (gpu_health_ && !stopped && !is_early) gpu_health_->check();
  wire::Ended ended;
  ended.set_batch(batches_.at(slot));
  ended.set_status(exit.status());
  ended.set_stopped(stopped);
  ended.set_is_early(is_early);
  if (exit.signal != 0) ended.set_signal(signal_name(exit.signal));
  ended.set_out_of_memory(lack_of_memory.has_value());
  if (exit.status() != 0) ended.set_error_file(error_files_.at(slot).contents());
  workers_.end(slot, exit.describe() + lack_of_memory.value_or(""), std::move(ended));
}

void HostJob::stop(const wire::Stop& stop) {
  is_stopping_ = true;
  supervisor_.stop(signal_number(stop.signal()), [&](uint32_t slot) {
    if (stop.delay_ms().contains(slot)) return Duration(stop.delay_ms().at(slot));
    if (workers_.channels().is_being_inspected(slot)) return ControlChannels::kTimeToAnswer;
    if (stop.report_ms() == 0 || !workers_.is_inside_runtime(slot)) return Duration(0);
    return Duration(stop.report_ms()) + workers_.abort_time(slot);
  });
}

void HostJob::finish() {
  gpu_health_.reset();
  supervisor_.sweep([this] { output_.drain([this] { to_output_(last_chunk()); }); });
}

wire::OutputChunk last_chunk() {
  wire::OutputChunk chunk;
  chunk.set_last(true);
  return chunk;
}

}  // namespace roundel::agent
