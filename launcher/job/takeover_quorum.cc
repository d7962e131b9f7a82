#include "launcher/job/takeover_quorum.h"

#include <algorithm>

#include "common/concat.h"

namespace roundel::launcher {
namespace {

/// A host's ranks in the newest generation, by slot.
using RankBySlot = std::map<uint32_t, uint32_t>;

/// By name, in the ring's order. A host may have several runs of ranks.
std::vector<std::pair<std::string_view, RankBySlot>> ranks_by_host(const wire::Formation& formation) {
  std::vector<std::pair<std::string_view, RankBySlot>> hosts;
  std::map<std::string_view, size_t> places;
  uint32_t rank = 0;
  for (const wire::Formation::Member& member : formation.members()) {
    const auto [place, is_new] = places.try_emplace(member.contact().name(), hosts.size());
    if (is_new) hosts.emplace_back(place->first, RankBySlot());
    for (const uint32_t slot : member.slots()) hosts[place->second].second[slot] = rank++;
  }
  return hosts;
}

/// Returns whether the host has a worker for each of its ranks.
bool inherit_host(uint32_t host, const wire::SessionSnapshot& snapshot, const RankBySlot& ranks,
                  event::Inherited& inherited) {
  inherited.hosts.emplace_back(host, snapshot.slots());
  inherited.keeps_ranks = inherited.keeps_ranks || snapshot.keeps_ranks();
  // Such a host has started no worker since, so those in the members' slots are the ones meant.
  const bool lags = Generation::of(snapshot) < inherited.generation;
  size_t members = 0;
  for (const wire::SessionSnapshot::Worker& worker : snapshot.workers()) {
    std::optional<uint32_t> rank;
    if (ranks.contains(worker.slot()) && (lags || worker.is_member()) && !worker.is_dismissed()) {
      rank = ranks.at(worker.slot());
      ++members;
    }
    if (rank || !worker.has_ended())
      inherited.workers.push_back(
          {{host, worker.slot()}, worker.tag(), worker.batch(), rank, worker.is_dismissed()});
  }
  return members == ranks.size();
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
  const auto hosts_in_ring = ranks_by_host(newest->formation());
  for (const auto& [name, ranks] : hosts_in_ring) {
    const auto found = by_name.find(name);
    const std::optional<wire::SessionSnapshot>* snapshot =
        found == by_name.end() ? nullptr : &answers_.at(found->second).snapshot;
    const bool has_job = snapshot != nullptr && *snapshot && (*snapshot)->token() == newest->token();
    const bool is_whole = has_job && inherit_host(found->second, **snapshot, ranks, inherited);
    if (!is_whole && inherited.loss.empty())
      inherited.loss = concat(has_job ? "a worker on " : "", name, " was gone when this launcher took over");
    silent += snapshot == nullptr ? 1 : 0;
    inherited.size += ranks.size();
  }

  const size_t ring = hosts_in_ring.size();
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
