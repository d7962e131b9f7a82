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

Failure no_such_set(int id) { return invalid("there is no process set ", id, "; 0 is the set of all ranks"); }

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

void ProcessSets::reopen(const Rounds::Settings& settings, std::vector<Ranks> sets,
                         const std::optional<ExportedSets>& exported) {
  open_world(settings);
  const uint64_t rank = agent_.topology().rank();
  uint64_t ids = exported && rank == 0 ? exported->sizes.size() : 0;
  reduce_numbers(*world_, "sets", ReduceOp::kMax, {&ids, 1});
  if (ids == 0) return open_given(std::move(sets));
  agree("rejoin");
  if (ids == 1) return;

  std::vector<uint64_t> sizes = rank == 0 ? exported->sizes : std::vector<uint64_t>(ids);
  broadcast_bytes(*world_, "sets", std::as_writable_bytes(std::span(sizes)), 0);
  std::vector<uint64_t> mine;
  for (const uint64_t id : exported ? exported->memberships : std::vector<uint64_t>())
    mine.insert(mine.end(), {id, rank});
  std::map<uint64_t, Ranks> members;
  const std::vector<uint64_t> all = gather_all(*world_, "sets", mine);
  for (size_t i = 0; i < all.size(); i += 2) members[all[i]].push_back(static_cast<int>(all[i + 1]));
  for (; static_cast<uint64_t>(next_id_) < ids; ++next_id_) {
    if (sizes[next_id_] != 0 && members[next_id_].size() == sizes[next_id_]) {
      form_as(next_id_, std::move(members[next_id_]));
    } else {
      freed_ids_.push_back(next_id_);
    }
  }
  agree("formed");
}

ProcessSets::ExportedSets ProcessSets::export_sets() const {
  const std::lock_guard lock(mutex_);
  ExportedSets exported{std::vector<uint64_t>(sets_.rbegin()->first + 1), {}};
  for (const auto& [id, set] : sets_) {
    if (id <= 0) continue;
    exported.sizes[id] = set.ranks.size();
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
  agree(concat("add ", sort_and_show(ranks)));
  check_new(ranks);
  const int id = form(std::move(ranks));
  // Otherwise a rank outside the set could finish and leave while its members are still connecting.
  agree("formed");
  return id;
}

void ProcessSets::remove(int id) {
  const std::lock_guard change_lock(change_mutex_);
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
  }
  freed_ids_.push_back(id);
  if (set.engine) set.engine->stop();
}

void ProcessSets::agree(const std::string& change) {
  Operation operation;
  operation.description.terms.kind = Kind::kAgreement;
  operation.description.subject = change;
  world_->run(operation);
  if (operation.failure) throw Failure(*operation.failure);
}

void ProcessSets::check_new(const Ranks& ranks) const {
  const int size = agent_.topology().size();
  if (ranks.empty()) throw invalid("a process set needs at least one rank");
  if (ranks.front() < 0 || ranks.back() >= size) {
    throw invalid("a process set has rank ", ranks.front() < 0 ? ranks.front() : ranks.back(),
                  ", but the job has ", list_ranks(agent_.topology().world().ranks()));
  }
  if (const auto twice = std::adjacent_find(ranks.begin(), ranks.end()); twice != ranks.end()) {
    throw invalid("a process set has rank ", *twice, " twice; list each once");
  }
  const std::lock_guard lock(mutex_);
  for (const auto& [id, set] : sets_) {
    if (set.ranks == ranks)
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
  settings_.set_number = formed_++;
  const std::string label = concat("set ", settings_.set_number);
  std::shared_ptr<Engine> engine;
  if (std::binary_search(ranks.begin(), ranks.end(), topology.rank())) {
    try {
      engine = std::make_shared<Engine>(
          std::make_unique<Rounds>(topology.layout_of(ranks), label, agent_, abort_state_.alarm(), settings_),
          abort_state_);
    } catch (const std::exception&) {
      abort_state_.on_current_exception();
      throw abort_state_.failure_of(world_ ? "adding a process set" : "init");
    }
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
  return found == sets_.end() ? Set{} : found->second;
}

std::shared_ptr<Engine> ProcessSets::engine(int id) const {
  if (id == 0) return world_;
  const std::lock_guard lock(mutex_);
  const auto found = sets_.find(id);
  if (found == sets_.end()) throw no_such_set(id);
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
  for (const auto& [id, engine] : engines()) engine->observe(id, activity);
  return activity;
}

void ProcessSets::wind_down() {
  for (const auto& [id, engine] : engines()) engine->wind_down();
}

void ProcessSets::stop() {
  for (const auto& [id, engine] : engines()) engine->stop();
}

}  // namespace roundel::runtime
