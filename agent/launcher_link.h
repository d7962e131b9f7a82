#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "agent/batcher.h"
#include "agent/checkup/checkup.h"
#include "agent/formation_fetcher.h"
#include "agent/gpus/gpu_query.h"
#include "agent/host_job.h"
#include "control/event_loop.h"
#include "control/rpc.h"

namespace roundel::agent {

/// The agent's end of the connection to its launcher. It exchanges heartbeats, and on a Setup makes the
/// HostJob or Checkup that gets all later commands. Use it on the loop's thread.
class LauncherLink {
 public:
  /// `on_over` is called when the launcher has hung up or fallen silent, and no process of its job is left.
  LauncherLink(EventLoop& loop, Callback on_over);

  void attach(std::string_view method, std::unique_ptr<Stream> stream);

  /// The agent got a signal. SIGUSR1 and SIGUSR2 are for its workers. For any other, the launcher is asked to
  /// stop the job, so that it ends the same everywhere.
  void interrupt(int signal);

  /// Gives up the launcher. `how` completes "the launcher ...".
  void end(std::string_view how);

 private:
  void hear(const std::string& bytes);
  void obey(const wire::ToAgent& command, const std::string& bytes);
  void set_up(const wire::Setup& setup);
  void answer(const wire::Setup& setup);
  void reporting_faults(const Callback& work);
  void report_fault(const std::string& reason);
  void beat();

  EventLoop& loop_;
  Callback on_over_;
  std::unique_ptr<Stream> control_;
  std::unique_ptr<Stream> output_;
  std::string name_ = "this host";
  Duration heartbeat_{1'000};
  Duration silence_limit_{60'000};
  /// Counted in our own heartbeats, so a pause of this process is not held against the launcher.
  Duration silence_{0};
  Timer next_beat_;
  bool ending_ = false;
  Batcher batcher_{loop_, [this](std::string bytes) { control_->send(std::move(bytes)); }};
  FormationFetcher fetcher_;
  std::optional<GpuQuery> gpu_query_;
  wire::Inventory inventory_;  ///< Empty unless the GPU query has ended.
  std::unique_ptr<HostJob> job_;
  std::unique_ptr<Checkup> checkup_;  ///< In place of a job.
};

/// For a launcher that speaks another protocol.
[[nodiscard]] std::string describe_mismatch(const std::string& host, uint32_t protocol,
                                            const std::string& version);

}  // namespace roundel::agent
