#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "agent/gpus/survey.h"
#include "control/event_loop.h"
#include "control/rpc.h"

namespace roundel::agent {

class Checkup;
class HostJob;

/// One launcher's connection, with its heartbeats and the job that it sets up. Use it on the loop's thread.
class Session {
 public:
  /// `on_over` is called when the launcher has hung up or fallen silent, and no process of its job is left.
  Session(EventLoop& loop, Callback on_over);
  ~Session();

  void attach(std::string_view method, std::unique_ptr<Stream> stream);

  /// The agent got a signal. SIGUSR1 and SIGUSR2 are for its workers. For any other, the launcher is asked to
  /// stop the job, so that it ends the same everywhere.
  void interrupt(int signal);

  /// Gives up the launcher. `how` completes "the launcher ...".
  void end(std::string_view how);

 private:
  void hear(const std::string& bytes);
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
  Duration silence_{
      0};  ///< Counted in our own beats, so a pause of this process is not held against the launcher.
  Timer next_beat_;
  bool ending_ = false;
  std::optional<Survey> survey_;
  std::unique_ptr<wire::Inventory> inventory_;  ///< Empty unless the survey has ended.
  std::unique_ptr<HostJob> job_;
  std::unique_ptr<Checkup> checkup_;  ///< In place of a job.
};

/// For a launcher that speaks another protocol.
[[nodiscard]] std::string describe_mismatch(const std::string& host, uint32_t protocol,
                                            const std::string& version);

}  // namespace roundel::agent
