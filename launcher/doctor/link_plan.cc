#include "launcher/doctor/link_plan.h"

namespace roundel::launcher {

std::vector<Report::Link> plan_links(const std::vector<uint32_t>& ring) {
  std::vector<Report::Link> links;
  if (ring.size() < 2) return links;
  for (size_t i = 0; i < ring.size(); ++i) {
    const uint32_t next = ring[(i + 1) % ring.size()];
    links.push_back({.from = ring[i], .to = next});
    if (i > 0 && next != ring.front())
      links.push_back({.from = ring[i], .to = ring.front(), .neighbours = false});
  }
  return links;
}

}  // namespace roundel::launcher
