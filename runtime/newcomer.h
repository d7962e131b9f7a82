#pragma once

#include "runtime/generation/context.h"

namespace roundel::runtime {

/// A worker that has started in a running job, until its admission. It answers from its planned rank, and
/// runs alone whatever collectives the others are long past. Its owner's lock guards it.
class Newcomer {
 public:
  /// Keeps the references.
  Newcomer(Context::Settings& settings, Timeline& timeline);
  Newcomer(const Newcomer&) = delete;
  Newcomer& operator=(const Newcomer&) = delete;
  ~Newcomer() { conclude(); }

  [[nodiscard]] const RankInfo& planned() const { return planned_; }

  [[nodiscard]] int add_set(SetPlan::Ranks ranks);
  void remove_set(int id);
  // Each gives -1 if there is none.
  [[nodiscard]] int set_size(int id) const;
  [[nodiscard]] int set_position(int id) const;
  /// For checking an operation's arguments. Throws Failure unless this worker is in that set.
  [[nodiscard]] collectives::Layout layout_of(int id) const;

  /// The highest stage at which it has been too early, if any.
  std::optional<Stage> too_early_at;

  /// A world of one.
  [[nodiscard]] Context& context();
  /// Turns an operation among `layout` into one for that world, whose outputs have the shapes that were
  /// checked.
  void adapt(Operation& operation, const collectives::Layout& layout);
  void note_run_alone(const std::string& title);

  /// Ends the world of one, and names what has run there.
  void conclude();

 private:
  [[nodiscard]] SetPlan::Ranks ranks_of(int id) const;

  Context::Settings& settings_;
  Timeline& timeline_;
  RankInfo planned_;
  std::optional<Context> alone_;
  std::string first_titles_;
  size_t operations_ = 0;
};

}  // namespace roundel::runtime
