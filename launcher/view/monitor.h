#pragma once

#include <deque>
#include <map>

#include "launcher/membership/membership.h"
#include "launcher/options.h"
#include "launcher/view/door.h"
#include "launcher/view/metrics.h"
#include "launcher/view/report.h"

namespace roundel::wire {
class Activity;
}

namespace roundel::launcher {

/// The view into a running job: it answers at the Door, and keeps the metrics. Workers are asked only when
/// somebody wants to know. Use it on the loop's thread.
class Monitor {
 public:
  /// Its inquiries have this number, which the watch for stalls never reaches.
  static constexpr uint64_t kInquiry = UINT64_MAX;

  struct Callbacks {
    Callback ask_all;
    std::function<bool(uint32_t host)> is_connected;
    std::function<void(uint32_t host)> excuse;
  };

  /// Keeps the references. Throws Failure.
  Monitor(EventLoop& loop, const Options& options, const Membership& membership, Callbacks callbacks);

  void begin(Generation generation);
  void hear(uint32_t rank, const wire::Activity& activity);
  void note(const action::Note& note);
  /// For a host whose agent is gone.
  void forget(uint32_t host);

 private:
  struct Reading {
    JobReport::Worker worker;
    uint64_t bytes = 0;
    bool is_fresh = false;
  };

  void consider(const std::string& bytes, Door::Respond respond);
  void drain(const std::string& name, const Door::Respond& respond);
  void inquire();
  void conclude_inquiry();
  void keep_metrics();
  [[nodiscard]] JobReport report() const;

  const Options& options_;
  const Membership& membership_;
  Callbacks callbacks_;
  const Time begun_ = std::chrono::steady_clock::now();
  Figures figures_;
  std::deque<JobReport::Event> events_;
  std::map<uint32_t, Reading> readings_;  ///< By rank, in this generation.
  size_t answers_left_ = 0;
  std::vector<std::pair<bool, Door::Respond>> readers_;  ///< And whether each wants JSON.
  std::multimap<uint32_t, Door::Respond> drainers_;      ///< By host.
  Timer inquiry_;
  Timer next_update_;
  std::optional<Metrics> metrics_;
  std::optional<Door> door_;
};

}  // namespace roundel::launcher
