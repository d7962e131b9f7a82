#pragma once

#include <map>

#include "collectives/group.h"
#include "runtime/engine/catalog.h"

namespace roundel::runtime {

/// Finds out what can run when the members' headers differ. It is a collective operation itself.
///
/// Once descriptions are in the catalog, that takes one exchange: the AND of the members' bit sets is what
/// all have, and their OR shows a name that is pending in two forms.
class Negotiator {
 public:
  explicit Negotiator(collectives::Group& group) : group_(group) {}

  /// Appends to `settled` those of `pending` that every member has submitted. The ones that they disagree
  /// about have their `failure` set.
  void negotiate(const Operations& pending, Operations& settled);

 private:
  /// Returns false if some member has an operation that is not in the catalog.
  [[nodiscard]] bool tally(const Operations& pending);
  void share_descriptions(const Operations& pending);
  /// The names that are pending in several forms, as namesakes, each with this rank's form if it has one.
  [[nodiscard]] std::map<size_t, std::optional<size_t>> find_disputes(const std::vector<size_t>& ids) const;
  void settle_disputes(const std::vector<size_t>& ids, Operations& settled);

  [[nodiscard]] bool all_have(size_t id) const;

  collectives::Group& group_;
  Catalog catalog_;
  Operations mine_;  ///< By catalog id; null where this rank has none.
  /// Flags, then for each 64 ids a word of those that a rank has and a word of those that it lacks.
  std::vector<uint64_t> votes_;
};

}  // namespace roundel::runtime
