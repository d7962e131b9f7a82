#pragma once

#include "collectives/group.h"
#include "runtime/engine/execution/executor.h"
#include "runtime/engine/negotiator.h"
#include "runtime/timeline/timeline.h"

namespace roundel::runtime {

/// The rounds of one process set, in which its members agree on what to run and run it. One thread at a time.
///
/// A round opens with an exchange of digests: hashes of all that each member has pending. If they are equal,
/// everything runs, and a lone small operation has already run by riding along. If not, the members
/// negotiate.
class Rounds {
 public:
  struct Settings {
    // The smallest of all members' values applies.
    uint64_t fusion_threshold = 0;
    bool fuse_groups_with_others = true;

    bool crowded = false;           ///< Workers outnumber cores.
    bool expects_timeline = false;  ///< Some rank may be recording from the start.
    Timeline* timeline = nullptr;
    Gpu* gpu = nullptr;
    std::shared_ptr<GroupTraits> traits = std::make_shared<GroupTraits>();
  };

  /// Returns once every member has called it with the same label.
  Rounds(collectives::Layout layout, const std::string& label, collectives::Provider& provider,
         collectives::Alarm& alarm, const Settings& settings);

  [[nodiscard]] collectives::Group& group() { return group_; }

  [[nodiscard]] const std::shared_ptr<GroupTraits>& traits() const { return traits_; }

  /// Whether a timeline wants to know when operations are submitted. Any thread.
  [[nodiscard]] bool wants_times() const { return recorded_.load(std::memory_order_relaxed) || recording(); }

  /// Opens a round. Returns true if that was all of it: everything in `pending` has run.
  [[nodiscard]] bool run_if_all_agree(const Operations& pending);

  /// The rest of a round in which digests differed. `pending` may have grown since. Returns what has run or
  /// failed.
  [[nodiscard]] const Operations& negotiate_and_run(const Operations& pending);

  /// As the executor's.
  void disband() { executor_.disband(); }
  [[nodiscard]] std::unique_ptr<GpuRun> take_gpu_run() { return std::move(executor_.gpu_run()); }

 private:
  [[nodiscard]] bool recording() const { return timeline_ != nullptr && timeline_->recording(); }
  void run_recorded(const Operations& operations, Clock::time_point opened);
  void record_later(GpuRun& run, Trace& trace);

  std::shared_ptr<GroupTraits> traits_;
  collectives::Group group_;
  Negotiator negotiator_;
  Executor executor_;
  Timeline* timeline_;
  std::atomic<bool> recorded_;  ///< Some member recorded the last round.
};

}  // namespace roundel::runtime
