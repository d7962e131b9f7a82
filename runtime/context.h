#pragma once

#include <memory>
#include <optional>

#include "runtime/agent/agent.h"
#include "runtime/agent/solo.h"
#include "runtime/fate.h"
#include "runtime/gpu.h"
#include "runtime/process_sets.h"
#include "runtime/timeline/timeline.h"

namespace roundel::runtime {

/// This worker's place in one generation of the job. Any thread may call anything.
class Context {
 public:
  struct Settings {
    std::optional<uint64_t> fusion_threshold;  ///< The environment decides if there is none.
    std::vector<ProcessSets::Ranks> process_sets;
  };

  /// Returns once every worker has joined.
  explicit Context(const Settings& settings);
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context() { shut_down(); }

  [[nodiscard]] const Roster& roster() const { return agent_->roster(); }
  [[nodiscard]] ProcessSets& sets() { return sets_; }
  [[nodiscard]] const ProcessSets& sets() const { return sets_; }
  [[nodiscard]] Gpu& gpu() { return gpu_; }

  void abort(std::string_view reason);

  [[nodiscard]] std::shared_ptr<collectives::shm::Heap> heap();

  void start_timeline(const std::string& path, bool mark_cycles);
  void stop_timeline() { timeline_.stop(); }

  void publish_id(const std::string& key, std::string_view value);
  [[nodiscard]] std::string fetch_id(const std::string& key);

 private:
  void start_timeline_from_environment();
  void wind_down();
  void shut_down();

  Rounds::Settings round_settings_;
  Gpu::Lane::Settings gpu_settings_;
  std::unique_ptr<Agent> agent_;
  SoloAgent afterwards_;  ///< Provides memory once the generation has ended.
  Fate fate_;
  Gpu gpu_;
  Timeline timeline_;
  ProcessSets sets_;
};

}  // namespace roundel::runtime
