#pragma once

#include <deque>
#include <map>

#include "collectives/group.h"
#include "runtime/engine/catalog.h"

namespace roundel::runtime {

/// Finds out what can run when the members' digests differ. It is a collective operation itself.
///
/// Once descriptions are in the catalog, that takes one exchange: the AND of the members' bit sets is what
/// all have, and their OR shows a name that is pending in two forms.
class Negotiator {
 public:
  struct Decision {
    Operations to_run;   ///< The same on all members, with stand-ins for what a joined rank lacks.
    Operations settled;  ///< This rank's own among those, and the ones that have been given a failure.
    bool recorded;       ///< Some member is recording the timeline.
  };

  Negotiator(collectives::Group& group, const GroupTraits& traits) : group_(group), traits_(traits) {}

  /// The decision is valid until the next call.
  [[nodiscard]] Decision& negotiate(const Operations& pending, bool recording);

 private:
  /// For each 64 ids, a word of each of these. They are ANDed over the members.
  enum Vote : uint8_t { kHas, kHasOrJoined, kLacks, kVotes };

  /// Returns false if some member has an operation that is not in the catalog.
  [[nodiscard]] bool tally(const Operations& pending, bool recording);
  [[nodiscard]] uint64_t& word(Vote vote, size_t id) { return votes_[1 + id / 64 * kVotes + vote]; }
  [[nodiscard]] bool all(Vote vote, size_t id) { return (word(vote, id) >> id % 64 & 1) != 0; }

  void share_descriptions(const Operations& pending);
  void approve(size_t id);

  /// By namesake: the names that cannot run as they are, each with the id of this rank's form or a code for
  /// none.
  using Disputes = std::map<size_t, uint64_t>;
  [[nodiscard]] Disputes find_disputes(const std::vector<size_t>& ids);
  void settle(const Disputes& disputes);

  collectives::Group& group_;
  const GroupTraits& traits_;
  Catalog catalog_;
  Operations mine_;  ///< By catalog id; null where this rank has none.
  bool joined_ = false;
  std::vector<uint64_t> votes_;  ///< Begins with a word of flags.
  std::deque<Operation> stand_ins_;
  Decision decision_{};
};

}  // namespace roundel::runtime
