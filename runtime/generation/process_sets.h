#pragma once

#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "runtime/agent/agent.h"
#include "runtime/generation/set_plan.h"

namespace roundel::runtime {

/// The process sets of one generation, and an engine for each that this rank is in. Any thread may call
/// anything, apart from open() and stop(). Calls that change sets are collective, and throw the same Failure
/// on every rank.
class ProcessSets {
 public:
  using Ranks = std::vector<int>;

  ProcessSets(Agent& agent, AbortState& abort_state) : agent_(agent), abort_state_(abort_state) {}

  /// Forms set 0, and then the given ones.
  void open(const Rounds::Settings& settings, std::vector<Ranks> sets);
  /// Replaces open() in an elastic job.
  void reopen(const Rounds::Settings& settings, const SetPlan& plan);
  /// For the next generation's plan.
  [[nodiscard]] SetPlan::Inherited export_sets() const;

  /// Collective. Runs `body` on these sorted ranks, with an engine that only they share.
  void among(Ranks ranks, const std::function<void(Engine&)>& body);

  /// For a set from an earlier generation, both concern this rank alone: a program that makes its sets anew
  /// after a change has newcomers that do not know of the old ones.
  [[nodiscard]] int add(Ranks ranks);
  void remove(int id);

  /// Throws Failure unless this rank is in such a set.
  [[nodiscard]] std::shared_ptr<Engine> engine(int id) const;
  /// Of the sets that this rank is in, by id.
  [[nodiscard]] std::map<int, std::shared_ptr<Engine>> engines() const;
  /// Each gives -1 if there is none.
  [[nodiscard]] int size(int id) const;
  [[nodiscard]] int position(int id) const;

  [[nodiscard]] Activity observe() const;

  /// As the engines' functions of these names.
  void wind_down();
  void stop();

 private:
  struct Set {
    Ranks ranks;
    std::shared_ptr<Engine> engine;  ///< Null on a rank outside the set.
    bool is_hidden = false;          ///< It is from an earlier generation, and has been removed here.
  };

  void agree(const std::string& change);
  void check_new(const Ranks& ranks) const;
  void open_world(const Rounds::Settings& settings);
  void open_given(std::vector<Ranks> sets);
  [[nodiscard]] bool is_inherited(int id) const { return id > 0 && id < first_new_id_; }
  void hide(int id);
  int form(Ranks ranks);
  void form_as(int id, Ranks ranks);
  [[nodiscard]] Set find(int id) const;

  Agent& agent_;
  AbortState& abort_state_;
  Rounds::Settings settings_;
  std::shared_ptr<Engine> world_;  ///< Fixed once open() has returned, so that it needs no lock.

  bool is_elastic_ = false;  ///< Likewise.
  int first_new_id_ = 0;     ///< Likewise.

  std::mutex change_mutex_;  ///< Held during a change, and guards these:
  std::deque<int> freed_ids_;
  int next_id_ = 0;
  uint64_t formed_ = 0;

  std::atomic<Clock::time_point> connecting_since_;  ///< Zero unless a set is being formed.

  mutable std::mutex mutex_;
  std::map<int, Set> sets_;
  SetPlan::Inherited seating_;  ///< Only what it says of seats.
};

}  // namespace roundel::runtime
