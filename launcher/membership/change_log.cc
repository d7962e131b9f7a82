#include "launcher/membership/change_log.h"

#include <algorithm>
#include <utility>

#include "common/concat.h"
#include "launcher/text/table.h"

namespace roundel::launcher {

void ChangeLog::begin() { changes_ = changes_.value_or(Changes{step_.now}); }

void ChangeLog::add(const std::string& what, bool is_failure) {
  Changes& changes = changes_ ? *changes_ : changes_.emplace(Changes{step_.now});
  changes.has_failure = changes.has_failure || is_failure;
  if (changes.first.empty()) {
    changes.first = what;
  } else {
    ++changes.more;
  }
}

void ChangeLog::add_steps_lost(uint32_t steps) {
  if (changes_) changes_->steps_lost = std::max(changes_->steps_lost, steps);
}

void ChangeLog::add_spare(uint32_t rank, const std::string& host) {
  if (!changes_) return;
  ++changes_->spares;
  changes_->last_spare = concat("a spare on ", host, " took over as rank ", rank);
}

void ChangeLog::report(uint32_t workers, const event::Resumed* resumed, uint64_t commits_lost) {
  const std::optional<Changes> changes = std::exchange(changes_, std::nullopt);
  if (!changes || changes->first.empty()) return;
  const Duration taken = std::chrono::duration_cast<Duration>(step_.now - changes->since);
  std::string line = changes->first;
  if (changes->more != 0) line += concat(" (and ", counted(changes->more, "more change"), ')');
  if (changes->spares == 1) line += "; " + changes->last_spare;
  if (changes->spares > 1) line += concat("; ", changes->spares, " spares took over");
  line += "; going on with " + counted(workers, "worker");
  if (resumed != nullptr) {
    line += concat(" from commit ", resumed->sequence, ", ", commits_lost == 0 ? "" : "at least ",
                   counted(changes->steps_lost + commits_lost, "step"), " lost,");
  }
  line += concat(" after ", taken.count(), " ms");
  if (resumed != nullptr && resumed->nccl_ms != 0) line += concat(" (", resumed->nccl_ms, " ms for NCCL)");
  step_.emit(action::Note{line, changes->has_failure ? std::optional(taken) : std::nullopt});
}

}  // namespace roundel::launcher
