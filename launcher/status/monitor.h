#pragma once

#include <deque>
#include <map>

#include "launcher/membership/membership.h"
#include "launcher/status/metrics.h"
#include "launcher/status/report.h"
#include "launcher/status/socket.h"
#include "proto/agent.pb.h"

namespace roundel::launcher {

/// Answers `roundel status`, `drain` and `checkpoint now`, and keeps the metrics. It asks the workers for
/// their activity only when somebody wants to know. Use it on the loop's thread.
class Monitor {
 public:
  /// Its inquiries have this number, which the watch for stalls never reaches.
  static constexpr uint64_t kInquiry = UINT64_MAX;

  struct Settings {
    std::string program;
    bool is_elastic = false;
    std::string metrics_address;  ///< "ADDRESS:PORT", or empty for none.
  };
  struct Callbacks {
    Callback ask_all;
    std::function<bool(uint32_t host)> is_connected;
    std::function<void(uint32_t host)> cordon;
    Callback request_checkpoint;
  };

  /// Keeps the references. Throws Failure.
  Monitor(EventLoop& loop, Settings settings, const std::vector<Host>& hosts, const Membership& membership,
          Inspections& inspections, Callbacks callbacks);

  void begin(Generation generation);
  void hear(uint32_t rank, const wire::Activity& activity);
  void note(const action::Note& note);
  void answer_checkpoint(const action::AnswerCheckpoint& outcome);
  /// For a host whose agent is gone.
  void forget(uint32_t host);

 private:
  struct Reading {
    JobReport::Worker worker;
    uint64_t bytes = 0;
    bool is_fresh = false;
  };

  struct Reader {
    bool wants_json;
    bool wants_stacks;
    StatusServer::Respond respond;
    Inspections::Found processes;
  };

  void consider(const std::string& bytes, StatusServer::Respond respond);
  void drain(const std::string& name, const StatusServer::Respond& respond);
  void inquire();
  void conclude_inquiry();
  void keep_metrics();
  [[nodiscard]] JobReport report(const Reader& reader) const;

  Settings settings_;
  const std::vector<Host>& hosts_;
  const Membership& membership_;
  Inspections& inspections_;
  Callbacks callbacks_;
  const Time begun_ = steady_now();
  Figures figures_;
  std::deque<JobReport::Event> events_;
  std::map<uint32_t, Reading> readings_;  ///< By rank, in this generation.
  size_t answers_left_ = 0;
  std::vector<Reader> readers_;
  std::vector<StatusServer::Respond> checkpointers_;
  std::multimap<uint32_t, StatusServer::Respond> drainers_;  ///< By host.
  Timer inquiry_;
  Timer next_update_;
  std::optional<Metrics> metrics_;
  std::optional<StatusServer> server_;
};

}  // namespace roundel::launcher
