#pragma once

#include <functional>
#include <optional>
#include <string>

#include "control/child.h"
#include "control/rpc.h"

namespace roundel::agent {

/// The `roundel agent` process that a standing agent starts for one job, and the connection to it. Jobs
/// therefore share no process. Use it on the loop's thread.
class JobAgent {
 public:
  struct Callbacks {
    Callback on_ready;
    std::function<void(const std::string&)> on_message;
    std::function<void(const std::string&)> on_output;
    Callback on_gone;  ///< With every process of the job.
  };

  /// `gpus` becomes its CUDA_VISIBLE_DEVICES, unless it is empty. Throws Failure.
  JobAgent(EventLoop& loop, RpcClient& client, const std::string& gpus, Callbacks callbacks);

  // These do nothing before it is ready, or after hang_up().
  void send(std::string command);
  void acknowledge_output(uint32_t chunks);

  void signal(int number) const { child_->signal_group(number); }

  /// Has it end the workers and exit. Only `on_gone` follows.
  void hang_up();

 private:
  void await_greeting();

  RpcClient& client_;
  Callbacks callbacks_;
  Fd socket_;
  std::optional<Watch> watch_;
  std::string greeting_;
  std::unique_ptr<Stream> control_;
  std::unique_ptr<Stream> output_;
  std::optional<Child> child_;
};

}  // namespace roundel::agent
