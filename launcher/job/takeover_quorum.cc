#include "launcher/job/takeover_quorum.h"

#include <algorithm>

#include "common/concat.h"

namespace roundel::launcher {
namespace {

/// `first_rank` is that of the member's first slot.
void inherit_host(uint32_t host, const wire::SessionSnapshot& snapshot, const wire::Formation::Member& member,
                  uint32_t first_rank, event::Inherited& inherited) {
  inherited.hosts.emplace_back(host, snapshot.slots());
  // Such a host has started no worker since, so those in the member's slots are the ones meant.
  const bool lags = Generation::of(snapshot) < inherited.generation;
  int members = 0;
  for (const wire::SessionSnapshot::Worker& worker : snapshot.workers()) {
    const auto place = std::ranges::find(member.slots(), worker.slot());
    std::optional<uint32_t> rank;
    if (place != member.slots().end() && (lags || worker.is_member()) && !worker.is_dismissed()) {
      rank = first_rank + (place - member.slots().begin());
      ++members;
    }
    if (rank || !worker.has_ended())
      inherited.workers.push_back(
          {{host, worker.slot()}, worker.tag(), worker.batch(), rank, worker.is_dismissed()});
  }
  if (members < member.slots_size() && inherited.loss.empty())
    inherited.loss =
        concat("a worker on ", member.contact().name(), " was gone when this launcher took over");
}

}  // namespace

void TakeoverQuorum::hear(uint32_t host, Answer answer, Time now) {
  first_answer_ = first_answer_.value_or(now);
  answers_[host] = std::move(answer);
  failed_.erase(host);
}

void TakeoverQuorum::forget(uint32_t host, Time now) {
  first_answer_ = first_answer_.value_or(now);
  answers_.erase(host);
  failed_.insert(host);
}

const wire::SessionSnapshot* TakeoverQuorum::find_newest() const {
  const wire::SessionSnapshot* newest = nullptr;
  for (const auto& [host, answer] : answers_) {
    if (answer.snapshot && (newest == nullptr || Generation::of(*answer.snapshot) > Generation::of(*newest)))
      newest = &*answer.snapshot;
  }
  return newest;
}

std::optional<TakeoverQuorum::Decision> TakeoverQuorum::decide(size_t hosts, Time now) const {
  if (!first_answer_) return std::nullopt;
  const bool has_waited = now - *first_answer_ >= patience_;
  const wire::SessionSnapshot* newest = find_newest();
  Decision afresh{{.epoch = own_epoch_}};
  if (newest == nullptr) return has_waited || heard_of() >= hosts ? std::optional(afresh) : std::nullopt;

  std::map<std::string_view, uint32_t> by_name;
  for (const auto& [host, answer] : answers_) {
    by_name[answer.name] = host;
    if (answer.snapshot)
      afresh.inherited.epoch = std::max(afresh.inherited.epoch, answer.snapshot->epoch() + 1);
  }
  event::Inherited inherited{afresh.inherited.epoch, Generation::of(*newest)};
  size_t silent = 0;
  for (const wire::Formation::Member& member : newest->formation().members()) {
    const auto found = by_name.find(member.contact().name());
    const std::optional<wire::SessionSnapshot>* snapshot =
        found == by_name.end() ? nullptr : &answers_.at(found->second).snapshot;
    if (snapshot != nullptr && *snapshot && (*snapshot)->token() == newest->token()) {
      inherit_host(found->second, **snapshot, member, inherited.size, inherited);
    } else if (inherited.loss.empty()) {
      inherited.loss = concat(member.contact().name(), " was gone when this launcher took over");
    }
    silent += snapshot == nullptr ? 1 : 0;
    inherited.size += member.slots_size();
  }

  const size_t ring = newest->formation().members_size();
  const size_t held = inherited.hosts.size();
  if (silent != 0 && !has_waited) return std::nullopt;
  const auto is_member = [](const event::Inherited::Worker& worker) { return worker.rank.has_value(); };
  if (2 * held > ring && std::ranges::any_of(inherited.workers, is_member))
    return Decision{std::move(inherited), newest};
  if (2 * (held + silent) > ring && silent != 0 && now - *first_answer_ < longest_) return std::nullopt;
  afresh.remark = concat("only ", held, " of the ", ring,
                         " hosts that the job last had still have its workers, so it starts again, from its "
                         "checkpoint if it has one");
  return afresh;
}

}  // namespace roundel::launcher
