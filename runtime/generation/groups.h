#pragma once

#include <list>
#include <map>
#include <memory>
#include <mutex>

#include "runtime/agent/agent.h"
#include "runtime/engine/engine.h"

namespace roundel::runtime {

/// The named groups of one generation that this rank is in. Only a group's members take part in making it.
/// Any thread may call anything, apart from stop().
class Groups {
 public:
  /// Ids from here on are groups'. They are this process's own, and none is used twice.
  static constexpr int kFirstId = 1 << 30;

  struct Request {
    std::string name;
    std::vector<int> ranks;
    bool is_ordered = false;
    bool is_reproducible = false;
    std::chrono::milliseconds timeout{};
  };

  /// Keeps the references.
  Groups(Agent& agent, AbortState& abort_state, const Rounds::Settings& settings)
      : agent_(agent), abort_state_(abort_state), settings_(settings) {}

  /// Returns once every member has called it. Throws Failure.
  [[nodiscard]] int create(const Request& request);
  /// Frees the groups that all of their members have destroyed.
  void reap();
  /// As roundel_linger. Throws the first Failure of a destruction that it has begun.
  void linger();

  /// Null if there is none, or it has been destroyed.
  [[nodiscard]] std::shared_ptr<Engine> find(int id) const;
  /// Throws Failure in place of that.
  [[nodiscard]] std::shared_ptr<Engine> engine(int id) const;

  // As the engines' functions of these names.
  void observe(Activity& activity) const;
  void wind_down();
  void stop();

 private:
  [[nodiscard]] std::shared_ptr<GroupTraits> traits_for(const Request& request);
  [[nodiscard]] std::shared_ptr<Engine> connect(const std::shared_ptr<GroupTraits>& traits,
                                                std::chrono::milliseconds timeout);
  [[nodiscard]] std::map<int, std::shared_ptr<Engine>> engines() const;

  Agent& agent_;
  AbortState& abort_state_;
  const Rounds::Settings& settings_;

  std::atomic<bool> lingers_ = false;

  mutable std::mutex mutex_;  ///< Guards all below.
  std::map<int, std::shared_ptr<Engine>> engines_;
  std::map<uint64_t, uint64_t> times_made_;  ///< By a hash of name and ranks.
  std::list<Activity::Set> connecting_;
};

}  // namespace roundel::runtime
