#pragma once

#include <memory>
#include <mutex>
#include <optional>

#include "runtime/agent/agent.h"
#include "runtime/engine/engine.h"
#include "runtime/fate.h"

namespace roundel::runtime {

/// This worker's place in one generation of the job. Any thread may call anything.
class Context {
 public:
  struct Settings {
    std::optional<uint64_t> fusion_threshold;  ///< The environment decides if there is none.
  };

  /// Returns once every worker has joined.
  explicit Context(const Settings& settings);
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context() { shut_down(); }

  [[nodiscard]] const Roster& roster() const { return agent_->roster(); }

  /// The engine of a process set. Throws Failure for an unknown one.
  [[nodiscard]] const std::shared_ptr<Engine>& engine(int process_set) const;

  void abort(std::string_view reason);

  void publish_id(const std::string& key, std::string_view value);
  [[nodiscard]] std::string fetch_id(const std::string& key);

 private:
  void wind_down();
  void shut_down();

  Rounds::Settings round_settings_;
  std::unique_ptr<Agent> agent_;
  Fate fate_;
  std::mutex mutex_;               ///< Orders the making of `world_` with the generation's end.
  std::shared_ptr<Engine> world_;  ///< Requests share it, so that they can outlive the context.
};

}  // namespace roundel::runtime
