#pragma once

#include <memory>
#include <optional>

#include "runtime/agent/agent.h"
#include "runtime/agent/solo.h"
#include "runtime/generation/abort_state.h"
#include "runtime/generation/gpu.h"
#include "runtime/generation/groups.h"
#include "runtime/generation/process_sets.h"
#include "runtime/generation/step_rate.h"
#include "runtime/p2p/transfers.h"
#include "runtime/timeline/timeline.h"

namespace roundel::runtime {

/// Owns all that a worker has during one generation: its agent's connection, process sets, groups and GPU. A
/// recovery destroys it and makes another. Any thread may call anything.
class Context {
 public:
  struct Settings {
    std::optional<uint64_t> fusion_threshold;  ///< The environment decides if there is none.
    SetPlan sets;
    bool is_elastic = false;
    bool is_alone = false;  ///< It is a newcomer's world of one, and no generation of the job.
  };

  /// Returns once every member has called it. Keeps the reference.
  Context(const Settings& settings, std::unique_ptr<Agent> agent, Timeline& timeline);
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context() { shut_down(); }

  [[nodiscard]] const Topology& topology() const { return agent_->topology(); }
  [[nodiscard]] ProcessSets& sets() { return sets_; }
  [[nodiscard]] const ProcessSets& sets() const { return sets_; }
  [[nodiscard]] Groups& groups() { return groups_; }
  [[nodiscard]] const Groups& groups() const { return groups_; }
  [[nodiscard]] const std::shared_ptr<Transfers>& transfers() const { return transfers_; }
  [[nodiscard]] Gpu& gpu() { return gpu_; }
  [[nodiscard]] AbortState& abort_state() { return abort_state_; }
  [[nodiscard]] StepRate& step_rate() { return step_rate_; }
  [[nodiscard]] bool is_alone() const { return is_alone_; }

  void abort(std::string_view reason);

  /// Leaves the generation, and tells the agent that a rendezvous follows. Afterwards the object may only be
  /// destroyed. Returns false if the GPU is stuck.
  [[nodiscard]] bool leave_to_rejoin();

  /// Null once the generation has ended.
  [[nodiscard]] std::shared_ptr<collectives::shm::Heap> heap();

  [[nodiscard]] bool is_change_pending() const { return agent_->is_change_pending(); }
  /// For a commit that this generation votes for.
  [[nodiscard]] CommitId name_commit(uint64_t sequence) const { return agent_->name_commit(sequence); }
  void note_commit(uint64_t sequence) { newest_commit_.store(sequence, std::memory_order_relaxed); }
  void report_resumed(const Resumption& resumption) { agent_->report_resumed(resumption); }

  void publish_id(const std::string& key, std::string_view value);
  [[nodiscard]] std::string fetch_id(const std::string& key);

 private:
  void hand_over_timeline(bool is_elastic);
  void wind_down();
  void shut_down(bool rejoins = false);

  const bool is_alone_;
  Rounds::Settings round_settings_;
  Gpu::Settings gpu_settings_;
  std::atomic<uint64_t> newest_commit_ = 0;
  StepRate step_rate_;
  std::unique_ptr<Agent> agent_;
  AbortState abort_state_;
  Gpu gpu_;
  Timeline& timeline_;
  ProcessSets sets_;
  Groups groups_;
  std::shared_ptr<Transfers> transfers_;
};

}  // namespace roundel::runtime
