#pragma once

#include <functional>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "agent/adoption/adopted_workers.h"
#include "agent/gpus/bindings.h"
#include "agent/gpus/gpu_health.h"
#include "agent/gpus/slot_gpus.h"
#include "agent/host/memory_kills.h"
#include "agent/net/links.h"
#include "agent/process/command.h"
#include "agent/process/error_file.h"
#include "agent/process/input_pipe.h"
#include "agent/process/output_pump.h"
#include "agent/process/supervisor.h"
#include "agent/process/variable_server.h"
#include "agent/workers/local_workers.h"
#include "proto/agent.pb.h"

namespace roundel::agent {

/// One job's workers on this host: it starts, signals and stops them on the launcher's commands, and forwards
/// their output. Use it on the loop's thread.
class HostJob {
 public:
  using ToOutput = std::function<void(const wire::OutputChunk&)>;

  /// Checks the job against this host and answers Prepared. Throws Failure if it cannot run here.
  /// `inventory` must outlive it.
  HostJob(EventLoop& loop, const wire::Setup& setup, const wire::Inventory& inventory, ToLauncher to_launcher,
          ToOutput to_output);

  void obey(const wire::ToAgent& command);
  /// Lets other agents fetch this serialised command.
  void share_formation(Generation generation, const std::string& command) {
    if (links_) links_->formations().publish(generation, command);
  }
  void acknowledge_output(uint32_t chunks) { output_.acknowledge(chunks); }

  void pass_on(int signal) { supervisor_.signal(signal); }

  [[nodiscard]] bool is_dispensable() const { return is_dispensable_; }

  [[nodiscard]] bool has_adopted() const { return adopted_.has_value(); }

  /// The launcher is gone: stops the workers, and calls `done` when no process is left.
  void abandon(const std::string& reason, Callback done);

 private:
  void answer_prepared(const wire::Setup& setup);
  void watch_gpus(const wire::Setup& setup);
  void probe(const wire::Probe& probe);
  void start(const wire::Start& start);
  void adopt(const wire::Start& start);
  void adopted_worker_ended(uint32_t slot, std::optional<Exit> exit);
  void check_spares_gpu(uint32_t slot);
  void plan_bindings(const wire::Start& start);
  void remark(const std::string& text, bool is_warning);
  void stop(const wire::Stop& stop);
  void finish();
  [[nodiscard]] Fd open_input();
  [[nodiscard]] Fd open_shared_input() const;
  void ended(uint32_t slot, Exit exit, bool stopped, bool is_early = false);

  EventLoop& loop_;
  ToLauncher to_launcher_;
  ToOutput to_output_;
  Identity self_;
  bool is_dispensable_;
  bool has_checkpoints_;
  WorkerCommand command_;
  Fd shared_input_;                         ///< Null if that is empty.
  const wire::Inventory* gpus_to_bind_to_;  ///< Null if workers are not to be bound.
  Bindings bindings_;
  std::map<uint32_t, uint64_t> batches_;       ///< By slot.
  std::map<uint32_t, ErrorFile> error_files_;  ///< By slot. Ahead of the workers, so that it outlasts them.
  Cgroups cgroups_;
  MemoryKills memory_kills_;
  std::unique_ptr<Links> links_;  ///< Null in a job of one host.
  std::list<std::optional<Dial>> probes_;
  Fd master_port_;  ///< Keeps MASTER_PORT from others until the workers start.
  LocalWorkers workers_;
  std::optional<InputPipe> input_;
  OutputPump output_;
  Supervisor supervisor_;
  std::optional<AdoptedWorkers> adopted_;  ///< If set, the supervisor has no workers.
  bool is_stopping_ = false;
  std::optional<GpuHealth> gpu_health_;
  std::set<uint32_t> checked_spare_slots_;
  SlotGpus slot_gpus_;
  VariableServer variable_server_;
};

/// It says that nothing of the job is left on this host.
[[nodiscard]] wire::OutputChunk last_chunk();

}  // namespace roundel::agent
