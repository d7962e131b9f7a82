#pragma once

#include "control/log.h"
#include "launcher/output/input_relay.h"
#include "launcher/output/recent_output.h"
#include "launcher/output/transcript.h"

namespace roundel::launcher {

/// For the launcher's own log. Workers get these settings as variables.
struct LogOptions {
  LogLevel level = LogLevel::kWarning;
  bool timestamps = true;
  bool verbose = false;  ///< Logs the launcher's steps, whatever the level.
};

/// A job's use of the launcher's standard streams and log files: the workers' output, the launcher's log, and
/// the input for one worker. Use it on the loop's thread.
class JobOutput {
 public:
  /// Opens the log files of so many `workers`. Throws Failure. Keeps the reference to `options`.
  JobOutput(EventLoop& loop, const OutputOptions& options, LogOptions log, uint32_t workers,
            std::function<void(const std::string& reason)> on_reader_gone);

  /// As Transcript::place().
  void place(uint32_t rank, uint32_t local_rank, const std::string& host) {
    transcript_.place(rank, local_rank, host);
  }

  /// As Transcript::show().
  void show(uint32_t rank, bool is_stderr, std::string bytes, Callback done);
  [[nodiscard]] const RecentOutput& recent() const { return recent_; }

  /// For ranks below `workers`. If one cannot be opened, that throws Failure or, unless `is_required`, is
  /// logged.
  void open_log_files(uint32_t workers, bool is_required);

  /// Starts to read standard input for that rank. Call acknowledge_input() for each chunk that it has taken.
  void relay_input(uint32_t rank, std::function<void(const std::string& chunk)> send);
  void acknowledge_input() { input_ ? input_->acknowledge() : void(); }

  /// Writes what is left of the output, and then `closing_lines()`, which a failed write may have changed.
  void finish(std::function<std::string()> closing_lines, Callback done);

 private:
  void write_failed(int fd, int error);

  EventLoop& loop_;
  std::function<void(const std::string&)> on_reader_gone_;
  LogFiles files_;
  Console console_;
  Log log_;
  Transcript transcript_;
  RecentOutput recent_;
  std::optional<InputRelay> input_;
};

}  // namespace roundel::launcher
