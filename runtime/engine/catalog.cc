#include "runtime/engine/catalog.h"

namespace roundel::runtime {

std::optional<size_t> Catalog::find(uint64_t hash) const {
  const auto found = by_hash_.find(hash);
  return found == by_hash_.end() ? std::nullopt : std::optional(found->second);
}

void Catalog::add(std::string_view encoded) {
  while (!encoded.empty()) {
    Description description = Description::decode(encoded);
    if (!by_hash_.try_emplace(description.hash(), size()).second) continue;
    const uint64_t key = description.key();
    const size_t namesake = by_key_.try_emplace(key, size()).first->second;
    entries_.push_back({std::move(description), key, namesake});
  }
}

void Catalog::clear() {
  entries_.clear();
  by_hash_.clear();
  by_key_.clear();
}

}  // namespace roundel::runtime
