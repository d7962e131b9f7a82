#include "runtime/generation/process_sets.h"

#include <algorithm>

#include "common/concat.h"
#include "runtime/engine/own_operations.h"

namespace roundel::runtime {
namespace {

// Of a set that the runtime makes for a moment.
constexpr int kPassingId = -2;

template <class... Pieces>
Failure invalid(const Pieces&... pieces) {
  return {Failure::Kind::kInvalidArgument, concat(pieces...)};
}

std::string sort_and_show(ProcessSets::Ranks& ranks) {
  std::sort(ranks.begin(), ranks.end());
  std::string text;
  for (const int rank : ranks) text += concat(text.empty() ? "" : ", ", rank);
  return concat('[', text, ']');
}

Failure no_such_set(int id, bool is_inherited = false) {
  if (is_inherited)
    return invalid("process set ", id, " has lost a member, or has been removed; add it anew");
  return invalid("there is no process set ", id, "; 0 is the set of all ranks");
}

}  // namespace

void ProcessSets::open(const Rounds::Settings& settings, std::vector<Ranks> sets) {
  open_world(settings);
  open_given(std::move(sets));
}

void ProcessSets::open_world(const Rounds::Settings& settings) {
  settings_ = settings;
  const std::span<const int> all = agent_.topology().world().ranks();
  world_ = find(form({all.begin(), all.end()})).engine;
}

void ProcessSets::reopen(const Rounds::Settings& settings, const SetPlan& plan) {
  is_elastic_ = true;
  open_world(settings);
  std::optional<AgreedSets> agreed = agree_on_sets(*world_, plan);
  if (!agreed) {
    seating_ = {.seat_count = agent_.topology().size(), .seat = agent_.topology().rank()};
    for (const Ranks& seats : plan.at_init) seating_.sets.push_back({seats.size(), seats});
    return open_given(plan.at_init);
  }
  seating_ = std::move(agreed->inherited);
  // The id of a set that is gone is not used again, so that using that set stays an error.
  first_new_id_ = next_id_ = static_cast<int>(seating_.sets.size());
  for (auto& [id, ranks] : agreed->ranks) form_as(id, std::move(ranks));
  agree("formed");
}

SetPlan::Inherited ProcessSets::export_sets() const {
  const std::lock_guard lock(mutex_);
  SetPlan::Inherited exported = seating_;
  exported.sets.resize(std::max<size_t>(exported.sets.size(), sets_.rbegin()->first + 1));
  for (SetPlan::Inherited::Set& set : exported.sets) set.size = set.seats.size();
  for (const auto& [id, set] : sets_) {
    if (id <= 0 || set.is_hidden) continue;
    exported.sets[id].size = set.ranks.size();
    if (set.engine) exported.memberships.push_back(id);
  }
  return exported;
}

void ProcessSets::among(Ranks ranks, const std::function<void(Engine&)>& body) {
  if (std::ssize(ranks) == agent_.topology().size()) return body(*world_);
  const std::lock_guard change_lock(change_mutex_);
  form_as(kPassingId, std::move(ranks));
  const std::shared_ptr<Engine> engine = find(kPassingId).engine;
  if (engine) body(*engine);
  // Closing a link that still has bytes on their way could lose them.
  uint64_t nothing = 0;
  reduce_numbers(*world_, "among", ReduceOp::kMax, {&nothing, 1});
  {
    const std::lock_guard lock(mutex_);
    sets_.erase(kPassingId);
  }
  if (engine) engine->stop();
}

void ProcessSets::open_given(std::vector<Ranks> sets) {
  std::string change = sets.empty() ? "init with no sets" : "init with the sets";
  for (Ranks& ranks : sets) change += concat(' ', sort_and_show(ranks));
  agree(change);
  if (sets.empty()) return;
  for (Ranks& ranks : sets) {
    check_new(ranks);
    form(std::move(ranks));
  }
  agree("formed");
}

// Ranks agree before they check, so that bad arguments on one do not leave the others waiting.
int ProcessSets::add(Ranks ranks) {
  const std::lock_guard lock(change_mutex_);
  const std::string change = concat("add ", sort_and_show(ranks));
  {
    const std::lock_guard sets_lock(mutex_);
    for (auto& [id, set] : sets_) {
      if (!is_inherited(id) || set.ranks != ranks) continue;
      set.is_hidden = false;
      return id;
    }
  }
  agree(change);
  check_new(ranks);
  const int id = form(std::move(ranks));
  // Otherwise a rank outside the set could finish and leave while its members are still connecting.
  agree("formed");
  return id;
}

void ProcessSets::remove(int id) {
  const std::lock_guard change_lock(change_mutex_);
  if (is_inherited(id)) return hide(id);
  const Set set = find(id);
  const bool idle = id == 0 || !set.engine || set.engine->close_to_new_work();
  try {
    agree(concat("remove set ", id, idle ? "" : ", in which it has operations under way"));
  } catch (const Failure&) {
    if (set.engine) set.engine->reopen();
    throw;
  }
  if (id == 0) throw invalid("process set 0, of all ranks, cannot be removed");
  if (set.ranks.empty()) throw no_such_set(id);
  if (!idle) throw invalid("process set ", id, " has operations under way; wait for them before removing it");
  if (set.engine) set.engine->disband();
  {
    const std::lock_guard lock(mutex_);
    sets_.erase(id);
    if (id < std::ssize(seating_.sets)) seating_.sets[id] = {};
  }
  freed_ids_.push_back(id);
  if (set.engine) set.engine->stop();
}

void ProcessSets::hide(int id) {
  const std::lock_guard lock(mutex_);
  seating_.sets[id] = {};
  if (const auto found = sets_.find(id); found != sets_.end()) found->second.is_hidden = true;
}

void ProcessSets::agree(const std::string& change) {
  Operation operation;
  operation.description.terms.kind = Kind::kAgreement;
  operation.description.subject = change;
  world_->run(operation);
  if (operation.failure) throw Failure(*operation.failure);
}

void ProcessSets::check_new(const Ranks& ranks) const {
  agent_.topology().check_ranks(ranks, "a process set");
  const std::lock_guard lock(mutex_);
  for (const auto& [id, set] : sets_) {
    // An elastic job may have shrunk to just these ranks.
    if (set.ranks == ranks && !(id == 0 && is_elastic_))
      throw invalid("process set ", id, " already has ", list_ranks(ranks), "; use that one");
  }
}

int ProcessSets::form(Ranks ranks) {
  const int id = freed_ids_.empty() ? next_id_ : freed_ids_.front();
  form_as(id, std::move(ranks));
  if (freed_ids_.empty()) {
    ++next_id_;
  } else {
    freed_ids_.pop_front();
  }
  return id;
}

void ProcessSets::form_as(int id, Ranks ranks) {
  const Topology& topology = agent_.topology();
  GroupTraits& traits = *(settings_.traits = std::make_shared<GroupTraits>());
  traits.number = formed_++;
  traits.id = id;
  traits.ranks = ranks;
  const std::string label = concat("set ", traits.number);
  std::shared_ptr<Engine> engine;
  if (std::binary_search(ranks.begin(), ranks.end(), topology.rank())) {
    connecting_since_ = Clock::now();
    try {
      engine = std::make_shared<Engine>(
          std::make_unique<Rounds>(topology.layout_of(ranks), label, agent_, abort_state_.alarm(), settings_),
          abort_state_);
    } catch (const std::exception&) {
      abort_state_.on_current_exception();
      throw abort_state_.failure_of(world_ ? "adding a process set" : "init");
    }
    connecting_since_ = Clock::time_point();
  }
  {
    const std::lock_guard lock(mutex_);
    sets_[id] = {std::move(ranks), engine};
  }
  if (engine && abort_state_.ended()) engine->wind_down();
}

ProcessSets::Set ProcessSets::find(int id) const {
  const std::lock_guard lock(mutex_);
  const auto found = sets_.find(id);
  return found == sets_.end() || found->second.is_hidden ? Set{} : found->second;
}

std::shared_ptr<Engine> ProcessSets::engine(int id) const {
  if (id == 0) return world_;
  const std::lock_guard lock(mutex_);
  const auto found = sets_.find(id);
  if (found == sets_.end() || found->second.is_hidden) throw no_such_set(id, is_inherited(id));
  if (found->second.engine) return found->second.engine;
  throw invalid("rank ", agent_.topology().rank(), " is not in process set ", id, ", which has ",
                list_ranks(found->second.ranks), "; only they may use it");
}

int ProcessSets::size(int id) const {
  const Set set = find(id);
  return set.ranks.empty() ? -1 : static_cast<int>(set.ranks.size());
}

int ProcessSets::position(int id) const {
  const Set set = find(id);
  return set.engine ? set.engine->layout().me() : -1;
}

std::map<int, std::shared_ptr<Engine>> ProcessSets::engines() const {
  const std::lock_guard lock(mutex_);
  std::map<int, std::shared_ptr<Engine>> engines;
  for (const auto& [id, set] : sets_) {
    if (set.engine) engines.emplace(id, set.engine);
  }
  return engines;
}

Activity ProcessSets::observe() const {
  Activity activity;
  for (const auto& [id, engine] : engines()) engine->observe(activity);
  // Otherwise a rank whose links are slow to come would seem to hang.
  if (const Clock::time_point since = connecting_since_;
      since != Clock::time_point() && !abort_state_.ended())
    activity.sets.push_back({.keys = {0}, .oldest = {{0, "connecting to other ranks", since}}});
  return activity;
}

void ProcessSets::wind_down() {
  for (const auto& [id, engine] : engines()) engine->wind_down();
}

void ProcessSets::stop() {
  for (const auto& [id, engine] : engines()) engine->stop();
}

}  // namespace roundel::runtime
