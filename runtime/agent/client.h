#pragma once

#include <condition_variable>
#include <map>
#include <thread>

#include "runtime/agent/activity_report.h"
#include "runtime/agent/agent.h"
#include "runtime/agent/connection.h"

namespace roundel::runtime {

/// The agent of a launched job, reached over its socket.
class AgentClient final : public Agent {
 public:
  /// Waits until the generation has formed. `key` tells the agent which slot is calling.
  AgentClient(const std::string& address, const std::string& key, const Progress& progress);
  AgentClient(const AgentClient&) = delete;
  AgentClient& operator=(const AgentClient&) = delete;
  ~AgentClient() override { stop(false); }

  [[nodiscard]] const Topology& topology() const override { return topology_; }
  void start(AbortState& abort_state, std::function<Activity()> observe) override;
  void stop(bool rejoins) override;
  [[nodiscard]] bool is_change_pending() const override { return change_pending_; }
  [[nodiscard]] CommitId name_commit(uint64_t sequence) const override {
    return {generation_.epoch, generation_.counter, sequence};
  }
  void report_resumed(const Resumption& resumption) override;
  [[nodiscard]] std::chrono::milliseconds link_timeout() const override { return link_timeout_; }
  void leave(const AbortState::Departure& departure) override;
  void report_gpu(std::chrono::milliseconds abort_time) override;
  void report_stuck(bool has_aborted) override;
  void interrupt() override;

  [[nodiscard]] std::vector<Fd> links(const std::string& label, std::span<const int> ranks) override;
  void request_link(const std::string& label, int rank, OnLink on_link) override;

  void publish_id(const std::string& key, std::string_view value) override;
  [[nodiscard]] std::string fetch_id(const std::string& key) override;

 private:
  [[nodiscard]] Fd memory_file(const std::string& label, size_t bytes, int users) override;

  struct Grant {
    Fd descriptor;
    std::string error;
  };

  [[nodiscard]] Topology await_ring(const std::string& key, const Progress& progress);
  template <class Body>
  void send(Roundel__Wire__FromWorker__BodyCase field, Body& body) {
    connection_.send(field, body, &generation_);
  }
  void heartbeat(bool rejoins);
  void ask_for_link(uint64_t number, const std::string& label, int rank);
  [[nodiscard]] Grant await_grant(uint64_t request);
  void listen(AbortState& abort_state, std::function<Activity()> observe);
  void file_answer(Incoming& incoming);

  const std::vector<std::string> variables_ = ActivityReporter::read_variables();
  AgentConnection connection_;
  Roundel__Wire__Generation generation_ = ROUNDEL__WIRE__GENERATION__INIT;
  std::chrono::milliseconds heartbeat_interval_{};
  std::chrono::milliseconds link_timeout_{};
  Topology topology_;
  std::atomic<bool> change_pending_ = false;
  std::atomic<uint64_t> requests_ = 0;
  std::thread listener_;

  std::mutex mutex_;  ///< Guards all below.
  std::condition_variable answered_;
  std::map<uint64_t, Grant> grants_;
  std::map<uint64_t, OnLink> link_callbacks_;
  std::map<std::string, std::string> ids_;
  bool interrupted_ = false;
};

}  // namespace roundel::runtime
