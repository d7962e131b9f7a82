#include "launcher/status/stalls/stall_report.h"

#include <algorithm>
#include <set>
#include <utility>

#include "common/concat.h"
#include "common/ranks.h"

namespace roundel::launcher {
namespace {

constexpr size_t kMostLines = 8;
constexpr size_t kMostNames = 6;
// Each costs a pass over all ranks.
constexpr size_t kMostWaits = 256;
constexpr uint32_t kFirstGroupId = uint32_t{1} << 31;

const wire::Activity::Wait* first_wait(const wire::Activity& activity) {
  for (const wire::Activity::Set& set : activity.sets()) {
    if (!set.oldest().empty()) return &set.oldest(0);
  }
  return nullptr;
}

std::string seconds(Duration time) { return concat((time.count() + 500) / 1000, " s"); }

std::string more_than(size_t shown, size_t all, const char* what) {
  return all > shown ? concat("\n  and ", all - shown, " more ", what) : "";
}

}  // namespace

StallReport::StallReport(const std::vector<std::string>& hosts,
                         const std::vector<std::optional<wire::Activity>>& answers, bool times_joins)
    : hosts_(hosts), answers_(answers), times_joins_(times_joins) {
  for (uint32_t rank = 0; rank < answers.size(); ++rank) {
    if (!answers[rank]) continue;
    for (const wire::Activity::Set& set : answers[rank]->sets()) {
      for (const wire::Activity::Wait& said : set.oldest()) {
        const std::pair id(set.id(), said.key());
        if (!waits_.contains(id) && waits_.size() == kMostWaits) continue;
        Wait& wait = waits_[id];
        if (wait.waiting.empty()) {
          const bool is_process_set = set.id() != 0 && set.id() < kFirstGroupId;
          wait.title = is_process_set ? concat(said.title(), " of process set ", set.id()) : said.title();
          wait.needs_one = said.title().starts_with("receive from any");
          wait.is_join = said.title() == "join";
          wait.missing = missing_from(set, said);
        }
        wait.age = std::max(wait.age, Duration(said.milliseconds()));
        if (said.timed_out() && !wait.timed_out_on) wait.timed_out_on = rank;
        if (wait.waiting.empty() || std::cmp_not_equal(wait.waiting.back(), rank))
          wait.waiting.push_back(static_cast<int>(rank));
      }
    }
  }
  for (auto& [id, wait] : waits_) {
    if (!wait.is_join || !times_joins) continue;
    for (const int rank : wait.missing) {
      const std::optional<wire::Activity>& answer = answers[rank];
      if (answer) wait.age = std::min(wait.age, Duration(answer->milliseconds_since_last()));
    }
  }
}

std::vector<int> StallReport::missing_from(const wire::Activity::Set& set,
                                           const wire::Activity::Wait& wait) const {
  const uint64_t key = wait.key();
  const auto has_it = [&](const wire::Activity::Set& theirs) {
    return theirs.id() == set.id() &&
           (theirs.joined() || std::count(theirs.keys().begin(), theirs.keys().end(), key) != 0);
  };
  std::vector<int> missing;
  for (uint32_t rank = 0; rank < answers_.size(); ++rank) {
    if (!set.ranks().empty() && !std::binary_search(set.ranks().begin(), set.ranks().end(), rank)) continue;
    if (wait.peer_plus_one() != 0 && wait.peer_plus_one() != rank + 1) continue;
    const std::optional<wire::Activity>& answer = answers_[rank];
    if (!answer || std::none_of(answer->sets().begin(), answer->sets().end(), has_it))
      missing.push_back(static_cast<int>(rank));
  }
  return missing;
}

const StallReport::Wait* StallReport::oldest() const {
  const Wait* found = nullptr;
  for (const auto& [id, wait] : waits_) {
    // The ranks that a join waits for are at work, unless one is frozen.
    const auto frozen = [this](uint32_t rank) { return !answers_[rank]; };
    if (wait.is_join && !times_joins_ && std::none_of(wait.missing.begin(), wait.missing.end(), frozen))
      continue;
    if (found == nullptr || wait.age > found->age) found = &wait;
  }
  return found;
}

Duration StallReport::longest_wait() const {
  const Wait* wait = oldest();
  return wait == nullptr ? Duration() : wait->age;
}

bool StallReport::is_deadlock() const {
  return std::all_of(answers_.begin(), answers_.end(),
                     [](const auto& answer) { return answer && first_wait(*answer) != nullptr; }) &&
         std::none_of(waits_.begin(), waits_.end(),
                      [](const auto& entry) { return entry.second.missing.empty(); });
}

std::string StallReport::describe_deadlock() const {
  std::vector<const Wait*> waits;
  waits.reserve(waits_.size());
  for (const auto& [id, wait] : waits_) waits.push_back(&wait);
  std::sort(waits.begin(), waits.end(), [](const Wait* a, const Wait* b) { return a->waiting < b->waiting; });
  std::string text =
      "every rank waits for an operation that another has not submitted. The job is stuck, unless some "
      "thread still submits one:";
  for (size_t i = 0; i < std::min(waits.size(), kMostLines); ++i) {
    text += concat("\n  ", list_ranks(waits[i]->waiting), ": ", waits[i]->title, ", which is missing on ",
                   list_ranks(waits[i]->missing));
  }
  return text + more_than(kMostLines, waits.size(), "operations");
}

std::string StallReport::state_of(uint32_t rank, const Wait& missed) const {
  const std::optional<wire::Activity>& answer = answers_[rank];
  if (!answer) {
    // It cannot say, but it had a part in whatever the others finished.
    const std::string& last = answers_[missed.waiting.front()]->last_finished();
    return concat(
        "is frozen or cut off: it does not answer. ",
        last.empty() ? "No operation has finished yet" : "The last operation to finish was " + last);
  }
  std::string state = answer->lingers() ? "has reached the end of its program" : "is running";
  if (const wire::Activity::Wait* wait = first_wait(*answer)) state += ", and waits for " + wait->title();
  if (answer->last_finished().empty()) return state + ". It has finished no operation yet";
  return concat(state, ". Its last operation was ", answer->last_finished(), ", ",
                seconds(Duration(answer->milliseconds_since_last())), " ago");
}

std::string StallReport::describe_stall(Duration age, bool fatal) const {
  const Wait& first = *oldest();
  if (first.missing.empty())
    return summary() + "; the network between their hosts may be cut or very slow, or a GPU held up";
  std::map<uint32_t, std::vector<const Wait*>> missed;
  for (const auto& [id, wait] : waits_) {
    if (wait.age < age || (wait.is_join && &wait != &first)) continue;
    for (const uint32_t rank : wait.missing) missed[rank].push_back(&wait);
  }
  std::string text = summary() + ". Missing ranks:";
  for (size_t lines = 0; const auto& [rank, waits] : missed) {
    if (lines++ == kMostLines) break;
    std::string names;
    for (size_t i = 0; i < std::min(waits.size(), kMostNames); ++i)
      names += (i == 0 ? "" : ", ") + waits[i]->title;
    text += concat("\n  ", rank, fatal ? "!" : "", ": [", names, waits.size() > kMostNames ? ", ..." : "",
                   "]\n    rank ", rank, " on ", hosts_[rank], ' ', state_of(rank, *waits[0]));
  }
  return text + more_than(kMostLines, missed.size(), "ranks");
}

std::vector<uint32_t> StallReport::culprits() const {
  std::set<uint32_t> roots;
  const std::vector<int>& missing = oldest()->missing;
  // Operations that began later are a part of the stall if they hold up a rank that it waits for.
  std::set<int> seen(missing.begin(), missing.end());
  for (std::vector<int> next = missing; !next.empty();) {
    const int rank = next.back();
    next.pop_back();
    bool is_held_up = false;
    for (const auto& [id, wait] : waits_) {
      if (!std::ranges::binary_search(wait.waiting, rank)) continue;
      is_held_up = true;
      std::ranges::copy_if(wait.missing, std::back_inserter(next),
                           [&](int other) { return seen.insert(other).second; });
    }
    if (!is_held_up) roots.insert(rank);
  }
  return {roots.begin(), roots.end()};
}

std::optional<StallReport::Finding> StallReport::finding() const {
  std::optional<Finding> found;
  for (const auto& [id, wait] : waits_) {
    if (wait.timed_out_on) {
      return Finding{*wait.timed_out_on,
                     concat(summary(wait), ", so its timeout on rank ", *wait.timed_out_on, " has run out"),
                     true};
    }
    std::vector<int> gone;
    const auto is_destroyed = [id = id.first](const auto& set) { return set.id() == id && set.destroyed(); };
    std::ranges::copy_if(wait.missing, std::back_inserter(gone), [&](int rank) {
      return answers_[rank] &&
             (answers_[rank]->lingers() || std::ranges::any_of(answers_[rank]->sets(), is_destroyed));
    });
    if (found || gone.empty() || (wait.needs_one && gone != wait.missing)) continue;
    found = {static_cast<uint32_t>(wait.waiting[0]),
             concat(wait.title, " cannot finish on rank ", wait.waiting[0], ": ", list_ranks(gone),
                    " destroyed the group, or reached the end of the program"),
             false, id.second};
  }
  return found;
}

std::string StallReport::summary(const Wait& wait) const {
  if (wait.missing.empty())
    return concat(wait.title, " has not finished after ", seconds(wait.age),
                  ", although all its ranks have submitted it");
  return concat(wait.title, " has waited ", seconds(wait.age), " for ", list_ranks(wait.missing),
                wait.missing.size() == 1 ? " on " + hosts_[wait.missing[0]] : "");
}

}  // namespace roundel::launcher
