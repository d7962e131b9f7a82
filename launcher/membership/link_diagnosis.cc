#include "launcher/membership/link_diagnosis.h"

#include <algorithm>
#include <utility>

namespace roundel::launcher {
namespace {

constexpr size_t kMostWitnesses = 8;
// An agent gives a probe up after 20 s at most.
constexpr Duration kTimeForProbes{30'000};
// A path that loses only large packets passes every probe.
constexpr size_t kMostFruitlessReports = 3;

}  // namespace

void LinkDiagnosis::begin(uint32_t a, uint32_t b, const std::vector<uint32_t>& others) {
  ++number_;
  deadline_ = step_.now + kTimeForProbes;
  reported_ = {a, b};
  failed_.clear();
  unanswered_ = {{a, b}, {b, a}};
  const size_t witnesses = std::min(others.size(), kMostWitnesses);
  for (size_t i = 0; i < witnesses; ++i) {
    const uint32_t witness = others[i * others.size() / witnesses];
    unanswered_.insert({{a, witness}, {witness, a}, {b, witness}, {witness, b}});
  }
  for (const auto& [from, to] : unanswered_) step_.emit(action::Probe{number_, from, to});
}

void LinkDiagnosis::hear(const event::Probed& probed) {
  if (!reported_ || probed.diagnosis != number_ || unanswered_.erase({probed.from, probed.to}) == 0) return;
  if (!probed.has_reached) failed_.emplace(probed.from, probed.to);
  const auto works = [this](const Link& link) {
    return !unanswered_.contains(link) && !failed_.contains(link);
  };
  const auto [a, b] = *reported_;
  if (!works({a, b}) || !works({b, a})) return;
  unanswered_.clear();
  failed_.clear();
}

void LinkDiagnosis::forget(uint32_t host) {
  if (reported_ && (reported_->first == host || reported_->second == host)) reported_.reset();
  const auto is_moot = [&](const Link& link) {
    return !reported_ || link.first == host || link.second == host;
  };
  std::erase_if(unanswered_, is_moot);
  std::erase_if(failed_, is_moot);
}

LinkDiagnosis::Finding LinkDiagnosis::conclude(bool has_progressed) {
  unanswered_.clear();
  if (has_progressed) fruitless_.clear();
  const std::optional<Link> reported = std::exchange(reported_, std::nullopt);
  if (!reported) return {};
  const auto [a, b] = *reported;
  fruitless_.push_back(*reported);
  const bool is_down = failed_.contains({a, b}) || failed_.contains({b, a});
  if (!is_down && fruitless_.size() < kMostFruitlessReports) return {};

  Finding finding;
  failed_.insert(fruitless_.begin(), fruitless_.end());
  fruitless_.clear();
  for (const auto& [from, to] : failed_) {
    finding.partners[from].insert(to);
    finding.partners[to].insert(from);
  }
  if (finding.partners[a].size() >= finding.partners[b].size()) finding.suspects.push_back(a);
  if (finding.partners[b].size() >= finding.partners[a].size()) finding.suspects.push_back(b);
  return finding;
}

}  // namespace roundel::launcher
