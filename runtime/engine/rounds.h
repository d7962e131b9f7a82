#pragma once

#include "collectives/group.h"
#include "runtime/engine/executor.h"
#include "runtime/engine/negotiator.h"

namespace roundel::runtime {

/// The rounds of one process set, in which its members agree on what to run and run it. One thread at a time.
///
/// A round opens with an exchange of headers: hashes of all that each member has pending. If they are equal,
/// everything runs, and a lone small operation has already run by riding along. If not, the members
/// negotiate.
class Rounds {
 public:
  struct Settings {
    uint64_t fusion_threshold = 0;  ///< The smallest of all members' applies.
    bool crowded = false;           ///< Workers outnumber cores.
  };

  /// Returns once every member has called it with the same label.
  Rounds(collectives::Layout layout, const std::string& label, collectives::Provider& provider,
         collectives::Alarm& alarm, const Settings& settings);

  [[nodiscard]] collectives::Group& group() { return group_; }

  /// Opens a round. Returns true if that was all of it: everything in `pending` has run.
  [[nodiscard]] bool run_if_all_agree(const Operations& pending);

  /// The rest of a round in which headers differed. `pending` may have grown since. Appends to `settled` what
  /// has run or failed.
  void negotiate_and_run(const Operations& pending, Operations& settled);

 private:
  collectives::Group group_;
  Negotiator negotiator_;
  Executor executor_;
};

}  // namespace roundel::runtime
