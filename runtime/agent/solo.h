#pragma once

#include <condition_variable>
#include <map>
#include <mutex>

#include "runtime/agent/agent.h"

namespace roundel::runtime {

/// Stands in for the agent in a process that no launcher started.
class SoloAgent : public Agent {
 public:
  [[nodiscard]] const Topology& topology() const override { return topology_; }

  // There are no peers to hear of, or to tell.
  void start(AbortState& /*abort_state*/, std::function<Activity()> /*observe*/) override {}
  void stop(bool /*rejoins*/) override {}
  [[nodiscard]] bool is_change_pending() const override { return false; }
  [[nodiscard]] CommitId name_commit(uint64_t sequence) const override { return {1, 1, sequence}; }
  void report_resumed(const Resumption& /*resumption*/) override {}
  void leave(const AbortState::Departure& /*departure*/) override {}

  [[nodiscard]] std::vector<Fd> links(const std::string& label, std::span<const int> ranks) override;
  void request_link(const std::string& label, int rank, OnLink /*on_link*/) override {
    (void)links(label, {&rank, 1});
  }

  void report_gpu(std::chrono::milliseconds /*abort_time*/) override {}
  void report_stuck(bool /*has_aborted*/) override {}
  void interrupt() override;
  void publish_id(const std::string& key, std::string_view value) override;
  [[nodiscard]] std::string fetch_id(const std::string& key) override;

 private:
  [[nodiscard]] Fd memory_file(const std::string& label, size_t bytes, int users) override;

  Topology topology_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<std::string, std::string> ids_;
  bool interrupted_ = false;
};

}  // namespace roundel::runtime
