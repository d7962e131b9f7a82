#pragma once

#include <string>
#include <string_view>

#include "collectives/provider.h"
#include "runtime/elastic/progress.h"
#include "runtime/generation/abort_state.h"
#include "runtime/generation/activity.h"
#include "runtime/generation/topology.h"

namespace roundel::runtime {

/// What a worker needs from its host's agent during one generation. Any thread may call anything, apart from
/// start() and stop().
class Agent : public collectives::Provider {
 public:
  [[nodiscard]] virtual const Topology& topology() const = 0;

  /// From start() until stop() returns, a thread tells `abort_state` of departures and calls `observe` now
  /// and then.
  virtual void start(AbortState& abort_state, std::function<Activity()> observe) = 0;
  /// `rejoins`: the worker is about to ask for the next generation, and is frozen if it does not.
  virtual void stop(bool rejoins) = 0;

  virtual void leave(const AbortState::Departure& departure) = 0;
  /// A failure may now take this long to surface.
  virtual void report_gpu(std::chrono::milliseconds abort_time) = 0;
  /// Has the agent end this worker soon, which a library must not do itself.
  virtual void report_stuck(bool has_aborted) = 0;

  /// The launcher wants all members to rejoin at their next commit.
  [[nodiscard]] virtual bool is_change_pending() const = 0;
  /// For a commit that this generation has voted for.
  [[nodiscard]] virtual CommitId name_commit(uint64_t sequence) const = 0;
  virtual void report_resumed(const Resumption& resumption) = 0;

  /// Makes every call that waits for the agent throw Interrupted, now and later.
  virtual void interrupt() = 0;

  virtual void publish_id(const std::string& key, std::string_view value) = 0;
  /// Waits until some rank has published the key.
  [[nodiscard]] virtual std::string fetch_id(const std::string& key) = 0;

  [[nodiscard]] std::shared_ptr<collectives::shm::Mapping> segment(const std::string& label, size_t bytes,
                                                                   int users) final;

  [[nodiscard]] std::shared_ptr<collectives::shm::Heap> open_heap();
  [[nodiscard]] const collectives::shm::Heap* heap() const final { return opened_heap_.load(); }

 private:
  /// The file behind a segment.
  [[nodiscard]] virtual Fd memory_file(const std::string& label, size_t bytes, int users) = 0;

  std::mutex heap_mutex_;
  std::shared_ptr<collectives::shm::Heap> heap_;
  std::atomic<const collectives::shm::Heap*> opened_heap_ = nullptr;
};

/// The job is past the stage at which this worker has asked for admission.
struct TooEarly : Failure {
  TooEarly()
      : Failure(Kind::kAborted, "cannot join the job here: the other workers are in their elastic function") {
  }
};

/// Empty with no launcher.
[[nodiscard]] std::string agent_address();

/// Connects to the agent that started this process, and waits until the next generation has formed. With no
/// launcher, that is a world of one.
[[nodiscard]] std::unique_ptr<Agent> rendezvous(const Progress& progress);

}  // namespace roundel::runtime
