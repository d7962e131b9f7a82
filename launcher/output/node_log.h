#pragma once

#include "launcher/output/transcript.h"

namespace roundel::launcher {

/// Shows a node's own ranks on that node, as the launcher would. Use it on the loop's thread.
class NodeLog {
 public:
  NodeLog(EventLoop& loop, OutputOptions options)
      : options_(std::move(options)),
        // A log that cannot be written is no reason to stop training.
        console_(loop, [](int /*fd*/, int /*error*/) {}),
        transcript_(loop, console_, no_files_, options_) {}

  void place(uint32_t rank, uint32_t local_rank, const std::string& host) {
    transcript_.place(rank, local_rank, host);
  }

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
