#include "launcher/agents/formation_tree.h"

#include <algorithm>
#include <array>
#include <vector>

#include "control/secret.h"

namespace roundel::launcher {
namespace {

/// Of a position in the tree, in breadth-first order, that is not on the first level.
std::array<size_t, 2> source_positions(size_t position) {
  const size_t parent = position / kFormationFanOut - 1;
  size_t first = 0;
  size_t width = kFormationFanOut;
  for (; parent >= first + width; width *= kFormationFanOut) first += width;
  return {parent, first + (parent - first + width / 2) % width};
}

}  // namespace

void spread_formation(const HostTable& hosts, const action::Form& form,
                      const std::shared_ptr<const std::string>& formation, const SendCommand& send) {
  // Members come first. The others may be gone, and nothing would wait for them.
  std::vector<uint32_t> tree;
  std::vector<bool> is_placed(hosts.all().size());
  for (const action::Form::Member& member : form.ring) {
    if (!is_placed[member.host]) tree.push_back(member.host);
    is_placed[member.host] = true;
  }
  const size_t members = tree.size();
  for (uint32_t host = 0; host < is_placed.size(); ++host) {
    if (!is_placed[host]) tree.push_back(host);
  }

  const size_t direct = members <= kFormationFanOut ? tree.size() : kFormationFanOut;
  for (size_t position = 0; position < direct; ++position) send(tree[position], formation);
  if (direct == tree.size()) return;

  wire::ToAgent command;
  form.generation.stamp(command);
  wire::FormationSources& body = *command.mutable_formation_sources();
  body.set_size(formation->size());
  body.set_sha256(sha256(*formation));
  for (size_t first = direct; first < tree.size(); first += kFormationFanOut) {
    body.clear_sources();
    for (const size_t source : source_positions(first))
      *body.add_sources() = hosts.contact(tree[source % members]);
    const auto shared = std::make_shared<const std::string>(command.SerializeAsString());
    for (size_t position = first; position < std::min(first + kFormationFanOut, tree.size()); ++position)
      send(tree[position], shared);
  }
}

}  // namespace roundel::launcher
