#include "runtime/elastic/parts.h"

#include <algorithm>
#include <map>
#include <set>

#include "checkpoint/checksum.h"
#include "runtime/elastic/buddies.h"
#include "runtime/elastic/exchange.h"
#include "runtime/engine/own_operations.h"
#include "runtime/support/printable.h"

namespace roundel::runtime {

void Parts::plan(Context& context) {
  const Topology& topology = context.topology();
  Engine& world = *context.sets().engine(0);
  planned_in_ = {};
  planned_layout_ = registries_.shards.layout_hash();
  const std::array<uint64_t, 2> own{planned_layout_, checked_layouts_};
  const std::vector<uint64_t> all = gather_all(world, "layouts", own);

  std::map<uint64_t, Part::Replica> sets;
  std::vector<RankPlace> places;
  checkpoint::Checksum layouts;
  replicas_.clear();
  for (int rank = 0; rank < topology.size(); ++rank) {
    const uint64_t& layout = all[own.size() * rank];
    layouts.add(std::as_bytes(std::span(&layout, 1)));
    Part::Replica& set =
        sets.try_emplace(layout, Part::Replica{static_cast<int>(sets.size()), 0, 0}).first->second;
    replicas_.push_back({set.set, set.count++});
    const Topology::Host& host = topology.host_of(rank);
    places.push_back({host.name, host.rack, host.leaves, set.set});
  }
  replica_sets_ = static_cast<int>(sets.size());
  const std::vector<int> buddies = choose_buddies(places);
  buddy_ = buddies[topology.rank()];
  owners_ = {topology.rank()};
  bool is_checked = false;
  for (int rank = 0; rank < topology.size(); ++rank) {
    replicas_[rank].count = sets[all[own.size() * rank]].count;
    if (buddies[rank] == topology.rank()) owners_.push_back(rank);
    is_checked = is_checked || all[own.size() * rank + 1] == layouts.value();
  }
  if (const std::string fault = is_checked ? "" : check_tiling(world); !fault.empty())
    throw Failure(Failure::Kind::kMismatch, fault,
                  "; each rank must track its own block, with its offset in the whole");
  checked_layouts_ = layouts.value();
  planned_in_ = context.name_commit(0);
}

// Otherwise a gap would show only when the commit is needed.
std::string Parts::check_tiling(Engine& world) {
  struct Whole {
    checkpoint::Entry first;
    std::set<checkpoint::Block> blocks{};
  };
  const bool speaks = replicas_[owners_[0]].index == 0;
  const std::string own =
      checkpoint::encode_index(registries_.shards.index_of_tensors(checkpoint::Scope::kShard));
  std::map<std::string, Whole> wholes;
  for (const auto& [rank, index] : gather_texts(world, "shards", speaks ? own : "")) {
    for (const checkpoint::Entry& shard : checkpoint::decode_index(index)) {
      Whole& whole = wholes.try_emplace(shard.name, Whole{shard}).first->second;
      if (shard.element != whole.first.element || shard.placement.whole != whole.first.placement.whole)
        return concat("rank ", rank, " has another type or whole shape for ", in_quotes(shard.name),
                      " than a rank before it");
      if (shard.bytes() != 0) whole.blocks.insert(shard.block());
    }
  }
  for (const auto& [name, whole] : wholes) {
    const size_t wanted = checkpoint::Block{{}, whole.first.placement.whole}.count();
    size_t count = 0;
    const checkpoint::Block* before = nullptr;
    for (const checkpoint::Block& block : whole.blocks) {
      if (before != nullptr && checkpoint::intersect(*before, block))
        return concat("two ranks' shards of ", in_quotes(name), " overlap in part");
      before = &block;
      count += block.count();
    }
    if (count != wanted)
      return concat("the shards of ", in_quotes(name), " have ", count, " of its ", wanted, " elements");
  }
  return {};
}

void Parts::stage() {
  HeldParts& next = staged();
  next.id = {};
  if (next.parts.empty()) next.parts.emplace_back();
  registries_.per_rank.save_on_host(next.parts[0].per_rank);
  registries_.shards.save_on_host(next.parts[0].shards);
}

void Parts::exchange(Context& context, CommitId id, bool has_staged) {
  HeldParts& next = staged();
  next.id = {};
  while (next.parts.size() > owners_.size()) next.parts.pop_back();
  while (next.parts.size() < owners_.size()) next.parts.emplace_back();
  next.ranks = context.topology().size();
  next.replica_sets = replica_sets_;
  const auto is_replica = [this](int rank) { return replicas_[rank].set == replicas_[owners_[0]].set; };

  const Snapshot nothing;
  Exchange exchange(context);
  if (buddy_ >= 0)
    exchange.send(buddy_, has_staged ? next.parts[0].per_rank : nothing, checkpoint::Scope::kPerRank);
  if (buddy_ >= 0 && !is_replica(buddy_))
    exchange.send(buddy_, has_staged ? next.parts[0].shards : nothing, checkpoint::Scope::kShard);
  for (size_t i = 0; i < owners_.size(); ++i) {
    Part& part = next.parts[i];
    part.rank = owners_[i];
    part.replica = replicas_[part.rank];
    if (i == 0) continue;
    exchange.receive(part.rank, part.per_rank);
    is_replica(part.rank) ? part.shards.clear() : exchange.receive(part.rank, part.shards);
  }
  exchange.wait();
  next.id = id;
}

void Parts::list_in(Progress& progress) const {
  progress.parts.clear();
  if (current().id != progress.commit) return;
  for (const Part& part : current().parts) progress.parts.push_back(part.rank);
  progress.part_count = current().ranks;
}

std::string Parts::refresh_per_rank() {
  Snapshot& own = current().parts[0].per_rank;
  earlier_per_rank_.lay_out(own.entries());
  earlier_per_rank_.provide_on_host();
  std::ranges::copy(own.host_contents(), earlier_per_rank_.host_contents().begin());
  std::ranges::copy(own.gpu_contents(), earlier_per_rank_.gpu_contents().begin());
  registries_.per_rank.save_on_host(own);
  const std::vector<Snapshot::Entry>& earlier = earlier_per_rank_.entries();
  const auto [now,
              then] = std::ranges::mismatch(own.entries(), earlier, [&](const auto& one, const auto& other) {
    return one.name == other.name && std::ranges::equal(own.contents(one), earlier_per_rank_.contents(other));
  });
  if (now != own.entries().end()) return now->name;
  return then != earlier.end() ? then->name : "";
}

}  // namespace roundel::runtime
