#pragma once

#include <map>

#include "agent/daemon/job_session.h"
#include "agent/gpus/gpu_query.h"

namespace roundel::agent {

/// A standing agent: it listens for launchers that have its key, and gives their jobs slots. Use it on the
/// loop's thread.
class Daemon {
 public:
  struct Settings {
    std::vector<std::string> addresses;  ///< "HOST:PORT". It listens at the first that is free.
    Key key;
    uint32_t slots = 0;  ///< 0 for one per GPU, or else per core.
    /// If set, it serves one job at a time, which sees all GPUs and must call the host by this name.
    std::string node_name{};
    JobSession::Hooks hooks{};
  };

  struct Listening {
    std::string address;  ///< From the settings.
    uint16_t port = 0;
    uint32_t slots = 0;
    uint32_t gpus = 0;
  };

  struct Callbacks {
    std::function<void(const Listening&)> on_listening;
    Callback on_job;
    std::function<void(const JobSession::Ending&)> on_job_over;
    std::function<void(std::unique_ptr<Stream>)> on_registration{};  ///< For a master. May be null.
  };

  /// If it cannot listen, Failure is thrown from here or from the loop.
  Daemon(EventLoop& loop, Settings settings, Callbacks callbacks);

  /// Passes a signal to each job's agent. After one that stops it takes no more jobs, and a second from the
  /// keyboard ends those that it has.
  void signal(int number);

  /// `why` is for the log.
  void end_jobs(const std::string& why);

  void rename(const std::string& node_name) { settings_.node_name = node_name; }

  [[nodiscard]] bool is_idle() const { return sessions_.empty(); }
  [[nodiscard]] bool is_stopping() const { return is_stopping_; }

 private:
  void listen(const wire::Inventory& inventory);
  void accept(std::string_view method, std::unique_ptr<Stream> stream);
  void consider(Caller& caller, const wire::Claim& claim);
  void retire(uint64_t id, const JobSession::Ending& ending);

  EventLoop& loop_;
  Settings settings_;
  Callbacks callbacks_;
  bool is_stopping_ = false;
  uint64_t jobs_ = 0;
  std::optional<GpuQuery> gpu_query_;
  std::optional<Slots> slots_;
  RpcClient client_;
  std::optional<RpcServer> server_;
  std::map<std::string, Caller> callers_;
  std::map<uint64_t, JobSession> sessions_;
};

}  // namespace roundel::agent
