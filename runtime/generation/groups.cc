#include "runtime/generation/groups.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>

#include "common/concat.h"
#include "runtime/support/printable.h"

namespace roundel::runtime {
namespace {

std::atomic<int> next_group_id = Groups::kFirstId;

std::string creation_subject(const Groups::Request& request) {
  std::string text = concat("create the ", request.is_ordered ? "ordered" : "unordered",
                            request.is_reproducible ? ", reproducible" : "", " group ",
                            in_quotes(request.name), " of ranks");
  for (const int rank : request.ranks) text += concat(' ', rank);
  return text;
}

}  // namespace

std::shared_ptr<GroupTraits> Groups::traits_for(const Request& request) {
  const Topology& topology = agent_.topology();
  auto traits = std::make_shared<GroupTraits>();
  traits->name = request.name;
  traits->is_ordered = request.is_ordered;
  traits->is_reproducible = request.is_reproducible;
  std::vector<int>& sorted = traits->ranks = request.ranks;
  std::ranges::sort(sorted);
  topology.check_ranks(sorted, concat("the group ", in_quotes(request.name)));
  if (!std::ranges::binary_search(sorted, topology.rank())) {
    refuse("rank ", topology.rank(), " is not in the group ", in_quotes(request.name), " of ",
           list_ranks(sorted), "; only its members make a group");
  }
  if (sorted != request.ranks) {
    traits->positions.resize(sorted.size());
    for (int position = 0; const int rank : request.ranks)
      traits->positions[std::ranges::lower_bound(sorted, rank) - sorted.begin()] = position++;
  }

  const uint64_t identity = XXH3_64bits_withSeed(request.name.data(), request.name.size(),
                                                 XXH3_64bits(sorted.data(), sorted.size() * sizeof(int)));
  const std::lock_guard lock(mutex_);
  // The top bits keep both apart from those of process sets.
  traits->number = XXH3_64bits_withSeed(&identity, sizeof identity, times_made_[identity]++) | uint64_t{1}
                                                                                                   << 63;
  traits->id = static_cast<uint32_t>(traits->number) | uint32_t{1} << 31;
  return traits;
}

std::shared_ptr<Engine> Groups::connect(const std::shared_ptr<GroupTraits>& traits,
                                        std::chrono::milliseconds timeout) {
  const std::string title = concat("the creation of group ", in_quotes(traits->name));
  if (abort_state_.ended()) throw abort_state_.failure_of(title);
  Rounds::Settings settings = settings_;
  settings.traits = traits;
  std::unique_lock lock(mutex_);
  const auto entry = connecting_.insert(connecting_.end(), Activity::Set::of(*traits));
  entry->add({0, title, Clock::now(), timeout});
  lock.unlock();
  std::shared_ptr<Engine> engine;
  try {
    engine = std::make_shared<Engine>(
        std::make_unique<Rounds>(agent_.topology().layout_of(traits->ranks), concat("group ", traits->number),
                                 agent_, abort_state_.alarm(), settings),
        abort_state_);
  } catch (const std::exception&) {
    abort_state_.on_current_exception();
  }
  lock.lock();
  connecting_.erase(entry);
  lock.unlock();
  if (!engine) throw abort_state_.failure_of(title);
  return engine;
}

int Groups::create(const Request& request) {
  reap();
  const std::shared_ptr<Engine> engine = connect(traits_for(request), request.timeout);
  const int id = next_group_id++;
  {
    const std::lock_guard lock(mutex_);
    engines_[id] = engine;
  }
  Operation agreement;
  agreement.description.terms.kind = Kind::kAgreement;
  agreement.description.subject = creation_subject(request);
  engine->run(agreement);
  if (!agreement.failure) return id;
  if (!abort_state_.ended()) {
    engine->stop();
    const std::lock_guard lock(mutex_);
    engines_.erase(id);
  }
  throw Failure(*agreement.failure);
}

void Groups::reap() {
  for (const auto& [id, engine] : engines()) {
    if (!engine->has_ended()) continue;
    {
      const std::lock_guard lock(mutex_);
      if (engines_.erase(id) == 0) continue;
    }
    engine->stop();
  }
}

void Groups::linger() {
  lingers_ = true;
  const auto all = engines();
  std::list<Operation> destructions;
  std::optional<Failure> failure;
  for (const auto& [id, engine] : all) {
    if (engine->traits()->is_destroyed) continue;
    destructions.emplace_back().description.terms.kind = Kind::kDestroy;
    try {
      engine->start(destructions.back());
    } catch (const Failure& refusal) {
      failure = refusal;
    } catch (const std::exception&) {
      abort_state_.on_current_exception();
    }
  }
  for (const auto& [id, engine] : all) engine->await_idle();
  for (const Operation& destruction : destructions) {
    if (!failure) failure = destruction.failure;
  }
  if (failure) throw Failure(*failure);
}

std::shared_ptr<Engine> Groups::find(int id) const {
  const std::lock_guard lock(mutex_);
  const auto found = engines_.find(id);
  return found == engines_.end() || found->second->traits()->is_destroyed ? nullptr : found->second;
}

std::shared_ptr<Engine> Groups::engine(int id) const {
  if (auto found = find(id)) return found;
  refuse("this group has been destroyed, or is from before a change of the job's workers; create it anew");
}

std::map<int, std::shared_ptr<Engine>> Groups::engines() const {
  const std::lock_guard lock(mutex_);
  return engines_;
}

void Groups::observe(Activity& activity) const {
  activity.lingers = lingers_;
  for (const auto& [id, engine] : engines()) engine->observe(activity);
  const std::lock_guard lock(mutex_);
  if (!abort_state_.ended())
    activity.sets.insert(activity.sets.end(), connecting_.begin(), connecting_.end());
}

void Groups::wind_down() {
  for (const auto& [id, engine] : engines()) engine->wind_down();
}

void Groups::stop() {
  for (const auto& [id, engine] : engines()) engine->stop();
}

}  // namespace roundel::runtime
