#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "agent/workers/worker_listener.h"
#include "control/pending_clients.h"
#include "proto/worker.pb.h"

namespace roundel::agent {

/// An adopter's view of the workers that another launcher has started on its host. It gathers them, and then
/// stands between them and the agent, whom it tells how each ends. Use it on the loop's thread.
class Candidates {
 public:
  struct Callbacks {
    Callback on_gathered;
    std::function<void(const std::string& text)> on_broadcast;  ///< Once, after broadcast().
    std::function<void(const std::string& reason)> on_failure;
    Callback on_first_success;  ///< That worker now waits for the job's end.
    Callback on_all_gone;       ///< Their processes are.
  };

  /// `socket` is the one at which they meet.
  Candidates(EventLoop& loop, Fd socket, std::string host, Callbacks callbacks);

  /// What the first has said, in which the others agree apart from their ranks.
  [[nodiscard]] const wire::Candidate& job() const { return job_; }
  /// By slot.
  [[nodiscard]] std::vector<uint32_t> ranks() const;
  /// "rank 3", or empty if all are there.
  [[nodiscard]] std::string describe_missing() const;
  /// Likewise those that have ended, or those that have not.
  [[nodiscard]] std::string describe_ranks(bool have_ended) const;

  /// Has the workers take part in their launcher's broadcast. Only rank 0's text counts.
  void broadcast(const std::string& text);
  /// Fails the init of those that have not been adopted.
  void refuse(const std::string& reason);

 private:
  using Caller = WorkerListener::Caller;

  struct Worker {
    explicit Worker(EventLoop& loop) : next_look(loop) {}
    std::shared_ptr<Connection> connection;
    uint32_t rank = 0;
    pid_t process = 0;
    Fd pidfd;
    Timer next_look;  ///< For its status.
    bool is_adopted = false;
    bool has_ended = false;
  };

  void admit(Fd socket);
  void hear_first(uint64_t id, const wire::Adoption& message);
  void introduce(uint32_t slot, const wire::Candidate& candidate, const std::shared_ptr<Connection>& caller);
  void hear_worker(uint32_t slot, const wire::Adoption& message);
  void hear_agent(wire::Adoption message);
  void look_for_status(uint32_t slot, int looks_left);
  void ended(uint32_t slot, const wire::Exited& exited);
  [[nodiscard]] std::string name_of(const Worker& worker) const;

  EventLoop& loop_;
  std::string host_;
  Callbacks callbacks_;
  wire::Candidate job_;
  std::map<uint32_t, Worker> workers_;  ///< By slot.
  PendingClients<Caller> callers_;
  std::vector<std::shared_ptr<Connection>> successors_;
  std::shared_ptr<Connection> agent_;
  size_t broadcasts_ = 0;
  size_t hang_ups_ = 0;
  bool has_success_ = false;
  Acceptor acceptor_;
};

}  // namespace roundel::agent
