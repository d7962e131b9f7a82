#include "runtime/engine/negotiator.h"

#include <algorithm>
#include <bit>

#include "collectives/algorithms/algorithms.h"
#include "runtime/engine/mismatch.h"

namespace roundel::runtime {
namespace {

constexpr uint64_t kAllCatalogued = 1;
constexpr uint64_t kUnrecorded = 2;

// Unnamed operations and changing shapes leave entries that never come back. Beyond this many, the catalog is
// started afresh, which costs one more round of descriptions.
constexpr size_t kStaleEntries = 8192;

// In place of the id of a rank's form of an operation.
constexpr uint64_t kNotYet = ~uint64_t{0};
constexpr uint64_t kJoined = kNotYet - 1;

}  // namespace

Negotiator::Decision& Negotiator::negotiate(const Operations& pending, bool recording) {
  joined_ = std::any_of(pending.begin(), pending.end(),
                        [](const Operation* each) { return each->kind() == Kind::kJoin; });
  while (!tally(pending, recording)) share_descriptions(pending);
  decision_.to_run.clear();
  decision_.settled.clear();
  decision_.recorded = (votes_[0] & kUnrecorded) == 0;
  stand_ins_.clear();

  std::vector<size_t> ids;  // What anyone has.
  for (size_t first = 0; first < catalog_.size(); first += 64) {
    for (uint64_t bits = ~word(kLacks, first); bits != 0; bits &= bits - 1)
      ids.push_back(first + std::countr_zero(bits));
  }
  const Disputes disputes = find_disputes(ids);
  for (const size_t id : ids) {
    if (all(kHasOrJoined, id) && !disputes.contains(catalog_[id].namesake)) approve(id);
  }
  settle(disputes);
  if (catalog_.size() > kStaleEntries + 2 * ids.size()) catalog_.clear();
  return decision_;
}

bool Negotiator::tally(const Operations& pending, bool recording) {
  mine_.assign(catalog_.size(), nullptr);
  votes_.assign(1 + kVotes * collectives::divide_up(catalog_.size(), 64), 0);
  votes_[0] = kAllCatalogued | (recording ? 0 : kUnrecorded);
  for (Operation* operation : pending) {
    if (const std::optional<size_t> id = catalog_.find(operation->hash)) {
      mine_[*id] = operation;
      word(kHas, *id) |= uint64_t{1} << *id % 64;
    } else {
      votes_[0] &= ~kAllCatalogued;
    }
  }
  for (size_t id = 0; id < catalog_.size(); id += 64) {
    word(kHasOrJoined, id) = joined_ ? ~uint64_t{0} : word(kHas, id);
    word(kLacks, id) = ~word(kHas, id);
  }

  auto* bytes = reinterpret_cast<std::byte*>(votes_.data());
  collectives::allreduce(group_, {DataType::kUint64, DataType::kUint64, collectives::Operator::kBitAnd},
                         bytes, bytes, votes_.size());
  return (votes_[0] & kAllCatalogued) != 0;
}

void Negotiator::approve(size_t id) {
  Operation* operation = mine_[id];
  if (operation != nullptr) {
    decision_.settled.push_back(operation);
  } else {
    operation = &stand_ins_.emplace_back();
    operation->description = catalog_[id].description;
    operation->buffers.resize(operation->description.tensors.size());
    operation->key = catalog_[id].key;
    operation->stand_in = true;
  }
  operation->partial = !all(kHas, id);
  decision_.to_run.push_back(operation);
}

// Members mostly have the same new descriptions. So a few of them speak at a time, and the cost does not grow
// with the job.
void Negotiator::share_descriptions(const Operations& pending) {
  constexpr size_t kEnoughBytes = size_t{256} << 10;
  std::string unknown;
  for (const Operation* operation : pending) {
    if (!catalog_.find(operation->hash)) operation->description.encode(unknown);
  }
  const uint64_t length = unknown.size();
  std::vector<size_t> offsets{0};
  for (const uint64_t each : collectives::gather_numbers(group_, {&length, 1})) {
    offsets.push_back(offsets.back() + (offsets.back() < kEnoughBytes ? each : 0));
  }
  std::string all(offsets.back(), '\0');
  collectives::allgather(group_, reinterpret_cast<const std::byte*>(unknown.data()),
                         reinterpret_cast<std::byte*>(all.data()), offsets);
  catalog_.add(all);
}

Negotiator::Disputes Negotiator::find_disputes(const std::vector<size_t>& ids) {
  const uint64_t no_form = joined_ ? kJoined : kNotYet;
  Disputes disputes;
  std::vector<size_t> names;
  names.reserve(ids.size());
  for (const size_t id : ids) {
    const Catalog::Entry& entry = catalog_[id];
    names.push_back(entry.namesake);
    const bool needs_joined = all(kHasOrJoined, id) && !all(kHas, id);
    if (needs_joined && !tolerates_joined(entry.description.terms.kind)) disputes[entry.namesake] = no_form;
  }
  std::sort(names.begin(), names.end());
  for (size_t i = 1; i < names.size(); ++i) {
    if (names[i] == names[i - 1]) disputes[names[i]] = no_form;
  }
  for (const size_t id : ids) {
    const auto dispute = disputes.find(catalog_[id].namesake);
    if (dispute != disputes.end() && mine_[id] != nullptr) dispute->second = id;
  }
  return disputes;
}

// An operation fails only when every member has submitted it or joined, so that none is left waiting for it.
void Negotiator::settle(const Disputes& disputes) {
  if (disputes.empty()) return;
  std::vector<uint64_t> my_forms;
  for (const auto& [name, form] : disputes) my_forms.push_back(form);
  const std::vector<uint64_t> forms = collectives::gather_numbers(group_, my_forms);

  const collectives::Layout& layout = group_.layout();
  for (size_t dispute = 0; dispute < my_forms.size(); ++dispute) {
    std::map<uint64_t, std::vector<int>> ranks_by_form;
    for (int member = 0; member < layout.size(); ++member) {
      ranks_by_form[forms[member * my_forms.size() + dispute]].push_back(layout.rank(member));
    }
    if (ranks_by_form.contains(kNotYet) || my_forms[dispute] == kJoined) continue;
    std::vector<Side> sides;
    for (const auto& [form, ranks] : ranks_by_form) {
      if (form != kJoined) sides.push_back({&catalog_[form].description, ranks});
    }
    std::sort(sides.begin(), sides.end(), [](const Side& a, const Side& b) { return a.ranks < b.ranks; });
    Operation* operation = mine_[my_forms[dispute]];
    operation->failure.emplace(
        Failure::Kind::kMismatch,
        sides.size() > 1 ? explain_mismatch(sides, traits_)
                         : explain_refusal_while_joined(operation->description, ranks_by_form[kJoined]));
    operation->met_destruction = operation->kind() != Kind::kDestroy && std::ranges::any_of(sides, destroys);
    decision_.settled.push_back(operation);
  }
}

}  // namespace roundel::runtime
