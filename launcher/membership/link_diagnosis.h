#pragma once

#include <set>

#include "launcher/membership/actions.h"

namespace roundel::launcher {

/// Finds out which host is to blame for a broken link. The first report ends the generation and so stays the
/// only one, and either end may make it. So both ends probe each other and some witnesses, both ways, and the
/// host that most broken links share is the suspect. Does no I/O and reads no clock.
class LinkDiagnosis {
 public:
  explicit LinkDiagnosis(Step& step) : step_(step) {}

  /// `others` are the rest of the ring's hosts.
  void begin(uint32_t a, uint32_t b, const std::vector<uint32_t>& others);
  void hear(const event::Probed& probed);
  /// A host that is gone explains its links, and answers no probe.
  void forget(uint32_t host);
  /// A worker's death there explains the link, if that host is one of its ends.
  void forget_if_reported(uint32_t host) {
    if (reported_ && (reported_->first == host || reported_->second == host)) forget(host);
  }
  [[nodiscard]] bool is_pending() const { return !unanswered_.empty() && step_.now < deadline_; }

  struct Finding {
    /// None if the link may work again, and both ends if nothing tells them apart.
    std::vector<uint32_t> suspects;
    std::map<uint32_t, std::set<uint32_t>> partners;  ///< By host: the other ends of its broken links.
  };
  /// Once nothing is pending. `has_progressed`: the broken generation had made a commit.
  [[nodiscard]] Finding conclude(bool has_progressed);

 private:
  using Link = std::pair<uint32_t, uint32_t>;

  Step& step_;
  uint64_t number_ = 0;
  Time deadline_;
  std::optional<Link> reported_;
  std::set<Link> unanswered_;  ///< From and to, like the next.
  std::set<Link> failed_;
  std::vector<Link> fruitless_;  ///< Reports since the last commit that no probe has borne out.
};

}  // namespace roundel::launcher
