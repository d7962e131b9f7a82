#include "runtime/engine/negotiator.h"

#include <algorithm>
#include <bit>

#include "collectives/algorithms.h"
#include "runtime/engine/mismatch.h"

namespace roundel::runtime {
namespace {

constexpr uint64_t kAllCatalogued = 1;

// Unnamed operations and changing shapes leave entries that never come back. Beyond this many, the catalog is
// started afresh, which costs one more round of descriptions.
constexpr size_t kStaleEntries = 8192;

constexpr uint64_t kNoForm = ~uint64_t{0};

size_t has_word(size_t id) { return 1 + id / 64 * 2; }
size_t lacks_word(size_t id) { return has_word(id) + 1; }
uint64_t bit(size_t id) { return uint64_t{1} << id % 64; }

}  // namespace

void Negotiator::negotiate(const Operations& pending, Operations& settled) {
  while (!tally(pending)) share_descriptions(pending);

  std::vector<size_t> ids;  // What anyone has.
  for (size_t first = 0; first < catalog_.size(); first += 64) {
    for (uint64_t word = ~votes_[lacks_word(first)]; word != 0; word &= word - 1) {
      ids.push_back(first + std::countr_zero(word));
    }
  }
  for (const size_t id : ids) {
    if (all_have(id)) settled.push_back(mine_[id]);
  }
  settle_disputes(ids, settled);
  if (catalog_.size() > kStaleEntries + 2 * ids.size()) catalog_.clear();
}

bool Negotiator::all_have(size_t id) const { return (votes_[has_word(id)] & bit(id)) != 0; }

bool Negotiator::tally(const Operations& pending) {
  mine_.assign(catalog_.size(), nullptr);
  votes_.assign(1 + 2 * collectives::divide_up(catalog_.size(), 64), 0);
  votes_[0] = kAllCatalogued;
  for (Operation* operation : pending) {
    if (const std::optional<size_t> id = catalog_.find(operation->hash)) {
      mine_[*id] = operation;
      votes_[has_word(*id)] |= bit(*id);
    } else {
      votes_[0] &= ~kAllCatalogued;
    }
  }
  for (size_t id = 0; id < catalog_.size(); id += 64) votes_[lacks_word(id)] = ~votes_[has_word(id)];

  auto* bytes = reinterpret_cast<std::byte*>(votes_.data());
  collectives::allreduce(group_, {DataType::kUint64, DataType::kUint64, collectives::Operator::kBitAnd},
                         bytes, bytes, votes_.size());
  return (votes_[0] & kAllCatalogued) != 0;
}

// Members mostly have the same news. So a few of them speak at a time, and the cost does not grow with the
// job.
void Negotiator::share_descriptions(const Operations& pending) {
  constexpr size_t kEnoughBytes = size_t{256} << 10;
  std::string news;
  for (const Operation* operation : pending) {
    if (!catalog_.find(operation->hash)) operation->description.encode(news);
  }
  const uint64_t length = news.size();
  std::vector<size_t> offsets{0};
  for (const uint64_t each : collectives::gather_numbers(group_, {&length, 1})) {
    offsets.push_back(offsets.back() + (offsets.back() < kEnoughBytes ? each : 0));
  }
  std::string all(offsets.back(), '\0');
  collectives::allgather(group_, reinterpret_cast<const std::byte*>(news.data()),
                         reinterpret_cast<std::byte*>(all.data()), offsets);
  catalog_.add(all);
}

std::map<size_t, std::optional<size_t>> Negotiator::find_disputes(const std::vector<size_t>& ids) const {
  std::vector<size_t> names;
  names.reserve(ids.size());
  for (const size_t id : ids) names.push_back(catalog_[id].namesake);
  std::sort(names.begin(), names.end());

  std::map<size_t, std::optional<size_t>> disputes;
  for (size_t i = 1; i < names.size(); ++i) {
    if (names[i] == names[i - 1]) disputes.try_emplace(names[i]);
  }
  for (const size_t id : ids) {
    const auto dispute = disputes.find(catalog_[id].namesake);
    if (dispute != disputes.end() && mine_[id] != nullptr) dispute->second = id;
  }
  return disputes;
}

// An operation fails only when every member has submitted it, so that none is left waiting for it.
void Negotiator::settle_disputes(const std::vector<size_t>& ids, Operations& settled) {
  std::vector<uint64_t> my_forms;
  for (const auto& [name, form] : find_disputes(ids)) my_forms.push_back(form.value_or(kNoForm));
  if (my_forms.empty()) return;
  const std::vector<uint64_t> forms = collectives::gather_numbers(group_, my_forms);

  const collectives::Layout& layout = group_.layout();
  for (size_t dispute = 0; dispute < my_forms.size(); ++dispute) {
    std::map<uint64_t, std::vector<int>> ranks_by_form;
    for (int member = 0; member < layout.size(); ++member) {
      ranks_by_form[forms[member * my_forms.size() + dispute]].push_back(layout.rank(member));
    }
    if (ranks_by_form.contains(kNoForm)) continue;
    std::vector<Side> sides;
    sides.reserve(ranks_by_form.size());
    for (auto& [form, ranks] : ranks_by_form)
      sides.push_back({&catalog_[form].description, std::move(ranks)});
    std::sort(sides.begin(), sides.end(), [](const Side& a, const Side& b) { return a.ranks < b.ranks; });
    Operation* operation = mine_[my_forms[dispute]];
    operation->failure.emplace(Failure::Kind::kMismatch, explain_mismatch(sides));
    settled.push_back(operation);
  }
}

}  // namespace roundel::runtime
