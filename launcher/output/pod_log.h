#pragma once

#include "launcher/output/transcript.h"

namespace roundel::launcher {

/// Shows a pod's own ranks in that pod's log, as the launcher would. Use it on the loop's thread.
class PodLog {
 public:
  PodLog(EventLoop& loop, const OutputOptions& options)
      : options_{.timestamps = options.timestamps, .tag_template = options.tag_template},
        // A log that cannot be written is no reason to stop training.
        console_(loop, [](int /*fd*/, int /*error*/) {}),
        transcript_(loop, console_, no_files_, options_) {}

  void show(uint32_t rank, bool is_stderr, std::string bytes, Callback done) {
    transcript_.show(rank, is_stderr, std::move(bytes), std::move(done));
  }

 private:
  OutputOptions options_;
  LogFiles no_files_{"", 0};
  Console console_;
  Transcript transcript_;
};

}  // namespace roundel::launcher
