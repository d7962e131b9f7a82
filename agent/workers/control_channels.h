#pragma once

#include <list>
#include <map>
#include <set>

#include "agent/workers/connection.h"
#include "agent/workers/generation_services.h"

namespace roundel::agent {

/// The control channels of this host's workers. It passes their news on, and asks them for checkpoints and
/// stacks. Each request gets its answer, even from a process that is stopped or ends. Use it on the loop's
/// thread.
class ControlChannels {
 public:
  /// For a process to give its stacks.
  static constexpr Duration kTimeToAnswer{1'000};

  ControlChannels(EventLoop& loop, ToLauncher to_launcher)
      : loop_(loop), to_launcher_(std::move(to_launcher)), stop_check_(loop) {}

  /// Which of the slot's processes is the worker proper, from now on.
  void set_process(uint32_t slot, pid_t process) { slots_[slot].process = process; }
  [[nodiscard]] std::map<uint32_t, pid_t> processes() const;
  void attach(uint32_t slot, const std::shared_ptr<Connection>& connection);
  /// Delivers the last news of a worker that has ended, and forgets it.
  void end(uint32_t slot);

  /// `on_answer` may be null.
  void save(uint32_t slot, const wire::Save& save, Callback on_answer = nullptr);
  void inspect(const wire::Inspect& request);
  /// The launcher is gone, so nobody is to wait for its answer.
  void close() { is_closed_ = true; }

  [[nodiscard]] bool is_being_inspected(uint32_t slot) const;
  /// Whether a signal has stopped the worker proper, or a process with a channel.
  [[nodiscard]] bool has_stopped_process(uint32_t slot) const;

 private:
  struct Channel {
    std::shared_ptr<Connection> connection;
    bool owes_stacks = false;
    bool owes_saved = false;
    std::string stacks{};
  };
  struct Slot {
    pid_t process = 0;
    std::map<pid_t, Channel> channels;
    Callback on_saved;
  };
  struct Inspection {
    Inspection(EventLoop& loop, wire::Inspect asked) : request(std::move(asked)), deadline(loop) {}
    wire::Inspect request;
    Timer deadline;
  };

  void hear(uint32_t slot, pid_t process, const std::string& bytes);
  void detach(uint32_t slot, pid_t process);
  void pass_on(uint32_t slot, wire::WorkerNews news);
  void report_not_saved(uint32_t slot, const char* error);
  void answer_for_stopped_writers();
  [[nodiscard]] bool owes_stacks(uint32_t slot) const;
  void answer_inspections();
  void answer(std::list<Inspection>::iterator inspection);

  EventLoop& loop_;
  ToLauncher to_launcher_;
  Timer stop_check_;
  std::map<uint32_t, Slot> slots_;
  std::list<Inspection> inspections_;
  bool is_closed_ = false;
};

}  // namespace roundel::agent
