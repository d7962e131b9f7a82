#include "collectives/tcp/mesh.h"

#include <algorithm>
#include <bit>

namespace roundel::collectives::tcp {

std::vector<DoublingStep> doubling_steps(int host, int hosts) {
  using Kind = DoublingStep::Kind;
  const int core = static_cast<int>(std::bit_floor(static_cast<unsigned>(hosts)));
  // An extra host swaps with its partner, where a one-way message would do, so that it too learns that an
  // exchange has begun.
  if (host >= core) return {{Kind::kSwap, host - core}, {Kind::kTakeResult, host - core}};
  std::vector<DoublingStep> steps;
  const bool has_extra = host + core < hosts;
  if (has_extra) steps.push_back({Kind::kSwap, host + core});
  for (int distance = 1; distance < core; distance *= 2) steps.push_back({Kind::kSwap, host ^ distance});
  if (has_extra) steps.push_back({Kind::kGiveResult, host + core});
  return steps;
}

Mesh::Mesh(const Layout& layout, std::string label, Provider& provider, const Alarm& alarm, bool crowded)
    : layout_(layout), label_(std::move(label)), provider_(provider), alarm_(alarm), crowded_(crowded) {
  const int hosts = layout.hosts();
  if (hosts == 1 || !layout.is_leader()) return;
  steps_ = doubling_steps(layout.host(), hosts);
  std::vector<int> members{layout.leader((layout.host() + 1) % hosts),
                           layout.leader((layout.host() + hosts - 1) % hosts)};
  for (const DoublingStep& step : steps_) members.push_back(layout.leader(step.host));
  connect(members);
  if (hosts == 2) {
    const int other = layout.rank(members[0]);
    second_link_.emplace(std::move(provider_.links(label_ + " bulk", {&other, 1})[0]), other,
                         provider_.link_timeout());
  }
  for (const DoublingStep& step : steps_) {
    if (step.kind == DoublingStep::Kind::kSwap)
      partner_sockets_.push_back({to_host(step.host).fd(), POLLIN, 0});
  }
}

void Mesh::connect(std::span<const int> members) {
  std::vector<int> missing(members.begin(), members.end());
  std::erase_if(missing, [this](int member) { return links_.contains(member); });
  std::sort(missing.begin(), missing.end());
  missing.erase(std::unique(missing.begin(), missing.end()), missing.end());

  std::vector<int> ranks(missing.size());
  std::transform(missing.begin(), missing.end(), ranks.begin(),
                 [this](int member) { return layout_.rank(member); });
  std::vector<Fd> sockets = provider_.links(label_, ranks);
  for (size_t i = 0; i < missing.size(); ++i)
    links_.try_emplace(missing[i], std::move(sockets[i]), ranks[i], provider_.link_timeout());
}

Mesh::Neighbours Mesh::neighbours(bool bulk) {
  const int hosts = layout_.hosts();
  Link& next = to_host((layout_.host() + 1) % hosts);
  if (!bulk || !second_link_) return {next, to_host((layout_.host() + hosts - 1) % hosts)};
  return layout_.host() == 0 ? Neighbours{*second_link_, next} : Neighbours{next, *second_link_};
}

bool Mesh::partner_has_sent() {
  if (steps_.empty()) return false;
  for (const DoublingStep& step : steps_) {
    if (to_host(step.host).has_read_ahead()) return true;
  }
  return ::poll(partner_sockets_.data(), partner_sockets_.size(), 0) > 0;
}

void Mesh::close() {
  for (auto& [member, link] : links_) link.close();
  if (second_link_) second_link_->close();
}

}  // namespace roundel::collectives::tcp
