#include "launcher/membership/id_board.h"

#include <utility>

namespace roundel::launcher {

void IdBoard::begin(Generation generation) {
  generation_ = generation;
  entries_.clear();
}

std::vector<uint32_t> IdBoard::publish(Generation generation, const std::string& key, std::string value) {
  if (generation != generation_) return {};
  Entry& entry = entries_[key];
  if (!entry.value) entry.value = std::move(value);
  return std::exchange(entry.waiting_hosts, {});
}

std::optional<std::string> IdBoard::fetch(Generation generation, const std::string& key, uint32_t host) {
  if (generation != generation_) return std::nullopt;
  Entry& entry = entries_[key];
  if (!entry.value) entry.waiting_hosts.push_back(host);
  return entry.value;
}

}  // namespace roundel::launcher
