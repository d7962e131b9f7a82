#pragma once

#include <condition_variable>
#include <functional>

#include "runtime/agent/connection.h"
#include "runtime/elastic/progress.h"

namespace roundel::runtime {

/// This process's connection to its agent for what belongs to no generation: whether it is training, its
/// checkpoints and its stacks. A thread of its own answers, so it works while the program hangs. With no
/// launcher, nothing is sent. Any thread may call anything.
class ControlChannel {
 public:
  /// Must lead to a report_saved(), and not wait for it.
  using OnSave = std::function<void(bool is_last)>;
  using DescribeStacks = std::function<std::string()>;

  /// The first call in each process connects.
  [[nodiscard]] static ControlChannel& get();

  /// Connects, if the process has got an agent since then. It must overlap no other call.
  void attach();

  void begin_training();
  /// Without it, training has finished if the program calls exit(0), and not in a signal's handler.
  void end_training(bool has_finished);
  [[nodiscard]] bool is_training() const { return is_training_; }
  [[nodiscard]] bool has_finished() const { return has_finished_; }
  void note_step(std::chrono::milliseconds length);

  /// No call of the earlier one is under way when it returns.
  void set_on_save(OnSave on_save);
  /// `error` is empty if the commit is on disk.
  void report_saved(uint64_t sequence, const std::string& error, bool was_asked, SavedParts parts = {});
  /// Tells the launcher that this copy of a commit is about to go. It may wait a moment to be asked for it.
  void report_closing(uint64_t sequence, bool waits);

  void set_describe_stacks(DescribeStacks describe);

 private:
  explicit ControlChannel(DescribeStacks describe);

  template <class Body>
  void send(Roundel__Wire__FromWorker__BodyCase field, Body& body) {
    if (connection_) connection_->send(field, body);
  }
  void report_training(bool has_failed = false);
  void listen();
  void answer_inquiry();
  void obey(const Roundel__Wire__Save& save);
  static void at_exit(int status, void* self);

  const uint64_t fork_depth_ = fork_depth();
  std::unique_ptr<AgentConnection> connection_;
  std::atomic<bool> is_training_ = false;
  std::atomic<bool> has_finished_ = false;
  std::atomic<int64_t> longest_step_ms_ = 0;  ///< As reported.

  std::mutex mutex_;  ///< Guards all below.
  std::condition_variable answered_;
  bool awaits_answer_ = false;
  OnSave on_save_;
  DescribeStacks describe_stacks_;
};

}  // namespace roundel::runtime
