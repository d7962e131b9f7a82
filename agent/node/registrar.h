#pragma once

#include <functional>
#include <map>
#include <memory>

#include "control/node_options.h"
#include "control/rpc.h"
#include "proto/agent.pb.h"

namespace roundel::agent {

/// The master's list of its job's nodes. It admits those that fit the job, gives each a name of its own, and
/// says when there are enough to start. Use it on the loop's thread.
class Registrar {
 public:
  struct Callbacks {
    /// First when the job should start. Then, unless it is static, whenever roster() has changed.
    Callback on_roster;
    std::function<void(const std::string& reason)> on_timeout;
  };

  /// `own` describes the master. Keeps the reference. No callback comes from the constructor.
  Registrar(EventLoop& loop, const NodeOptions& options, wire::Registration own, Callbacks callbacks);

  /// Takes a call of Register.
  void attach(std::unique_ptr<Stream> stream);

  [[nodiscard]] wire::Roster roster() const;

  /// A node that registers from now on is there for the next job.
  void stop_admitting() { is_admitting_ = false; }

  /// Tells the nodes how the job has ended, and admits no more. `done` comes when all have heard, or soon.
  void end(int status, const std::string& reason, Callback done);

 private:
  struct Entry {
    explicit Entry(EventLoop& loop) : silence(loop) {}
    std::unique_ptr<Stream> stream;  ///< Null for the master itself.
    Timer silence;
    std::optional<wire::Registration> node;  ///< Set while it is admitted.
    bool is_rejected = false;
    /// The instances that have asked for its rank, and whether it has been heard from since.
    std::map<std::string, bool> rivals;
  };

  void hear(uint64_t id, const std::string& bytes);
  [[nodiscard]] std::optional<wire::Rejection> find_objection(const wire::Registration& node);
  [[nodiscard]] std::optional<wire::Rejection> find_rival(const wire::Registration& node);
  void admit(uint64_t id, wire::Registration node);
  void drop(uint64_t id);
  void review();
  void start();
  void remind();
  /// Of workers that are to be adopted.
  [[nodiscard]] std::vector<int> find_missing_ranks() const;
  [[nodiscard]] bool has_every_rank() const {
    return !rendezvous_.ranks.empty() && find_missing_ranks().empty();
  }
  [[nodiscard]] std::string describe_missing() const;

  EventLoop& loop_;
  const NodeOptions& options_;
  const NodeRendezvous& rendezvous_;
  Callbacks callbacks_;
  uint64_t next_id_ = 0;
  std::map<uint64_t, Entry> entries_;  ///< In the order of arrival, so the master is first.
  // The admitted ones among those.
  std::map<std::string, uint64_t> by_name_;
  std::map<std::string, uint64_t> by_instance_;
  std::map<uint32_t, uint64_t> by_rank_;
  bool has_started_ = false;
  bool is_admitting_ = true;
  bool is_over_ = false;
  bool finds_running_job_ = false;
  std::string last_objection_;
  std::string last_reminder_;
  Callback on_ended_;
  Timer next_review_;
  Timer next_reminder_;
  Timer last_call_;
  Timer deadline_;
};

}  // namespace roundel::agent
