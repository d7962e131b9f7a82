#include "runtime/elastic/reshard.h"

#include <algorithm>
#include <map>
#include <set>

#include "runtime/elastic/exchange.h"
#include "runtime/engine/own_operations.h"
#include "runtime/support/printable.h"

namespace roundel::runtime {
namespace {

using checkpoint::Block;
using ShardIndex = std::vector<checkpoint::Entry>;

struct HeldShard {
  const Snapshot* snapshot;
  const Snapshot::Entry* entry;
};

struct RankShard {
  int rank;
  checkpoint::Entry shard;
};

/// By name, and then by block.
template <class T>
using ByBlock = std::map<std::string, std::map<Block, T>>;

ByBlock<HeldShard> list_held(const HeldParts& held) {
  ByBlock<HeldShard> shards;
  for (const Part& part : held.parts) {
    for (const Snapshot::Entry& entry : part.shards.entries())
      shards[entry.name][entry.block()] = {&part.shards, &entry};
  }
  return shards;
}

std::vector<RankShard> gather_shards(Engine& world, const char* name, const ShardIndex& own) {
  std::vector<RankShard> all;
  for (const auto& [rank, index] : gather_texts(world, name, checkpoint::encode_index(own))) {
    for (checkpoint::Entry& shard : checkpoint::decode_index(index)) all.push_back({rank, std::move(shard)});
  }
  return all;
}

std::string describe_whole(const checkpoint::Entry& shard) {
  const TensorType type{static_cast<DataType>(shard.element), shard.placement.whole};
  return concat(name_of(type.element), ' ', type.shape_text());
}

/// A name that this rank does not track may be another's, as with the stages of a pipeline.
void require_all_tracked(Engine& world, const ByBlock<HeldShard>& held, const Registry& registry) {
  ShardIndex own;
  for (const auto& [name, blocks] : held) {
    if (!registry.contains(name)) own.push_back({.name = name, .shape = {}});
  }
  const std::vector<RankShard> strays = gather_shards(world, "untracked shards", own);
  if (strays.empty()) return;
  std::vector<uint64_t> is_tracked;
  is_tracked.reserve(strays.size());
  for (const RankShard& stray : strays) is_tracked.push_back(registry.contains(stray.shard.name) ? 1 : 0);
  reduce_numbers(world, "tracked shards", ReduceOp::kMax, is_tracked);
  const size_t first = std::ranges::find(is_tracked, 0U) - is_tracked.begin();
  if (first == strays.size()) return;
  throw Failure(Failure::Kind::kMismatch, "the saved state has shards of ",
                in_quotes(strays[first].shard.name),
                ", but no worker has; track the same state at every size, and in every job that resumes");
}

/// Those that some rank needs a part of, or would mistake for something else.
ShardIndex offer(const ByBlock<HeldShard>& held, const std::vector<RankShard>& needs) {
  std::set<const Snapshot::Entry*> offered;
  ShardIndex offers;
  for (const auto& [rank, wanted] : needs) {
    const auto named = held.find(wanted.name);
    if (named == held.end()) continue;
    for (const auto& [block, shard] : named->second) {
      const bool differs = shard.entry->placement.whole != wanted.placement.whole;
      if ((differs || checkpoint::intersect(block, wanted.block())) && offered.insert(shard.entry).second)
        offers.push_back(shard.entry->listed(checkpoint::Scope::kShard));
    }
  }
  return offers;
}

/// Who holds what, of all that is needed.
class Offers {
 public:
  explicit Offers(const std::vector<RankShard>& offers) {
    for (const auto& [rank, shard] : offers) {
      holders_[shard.name][shard.block()].push_back(rank);
      examples_.try_emplace(shard.name, shard);
    }
  }

  /// Whether the commit has that tensor. Throws Failure if it has it otherwise.
  [[nodiscard]] bool has(const checkpoint::Entry& wanted) const {
    const auto found = examples_.find(wanted.name);
    if (found == examples_.end()) return false;
    const checkpoint::Entry& saved = found->second;
    if (saved.element == wanted.element && saved.placement.whole == wanted.placement.whole) return true;
    throw Failure(Failure::Kind::kMismatch, "the saved state has ", in_quotes(wanted.name), " as ",
                  describe_whole(saved), ", but a worker has shards of ", describe_whole(wanted),
                  "; track the same state at every size, and in every job that resumes");
  }

  [[nodiscard]] const std::map<Block, std::vector<int>>& blocks_of(const std::string& name) const {
    return holders_.at(name);
  }

  /// Holders take turns, so that many send at once.
  [[nodiscard]] int sender(const std::string& name, const Block& block, int receiver) const {
    const std::vector<int>& holders = blocks_of(name).at(block);
    if (std::ranges::binary_search(holders, receiver)) return receiver;
    size_t turn = receiver;
    for (const char letter : name) turn += static_cast<unsigned char>(letter);
    return holders[turn % holders.size()];
  }

 private:
  ByBlock<std::vector<int>> holders_;
  std::map<std::string, checkpoint::Entry> examples_;
};

void send_shards(Exchange& exchange, int me, const ByBlock<HeldShard>& held,
                 const std::vector<RankShard>& needs, const Offers& offers) {
  for (const auto& [rank, wanted] : needs) {
    const auto named = held.find(wanted.name);
    if (!offers.has(wanted) || named == held.end() || rank == me) continue;
    const size_t element = checkpoint::kElementBytes[wanted.element];
    for (const auto& [block, shard] : named->second) {
      const std::optional<Block> common = checkpoint::intersect(block, wanted.block());
      if (!common || offers.sender(wanted.name, block, rank) != me) continue;
      const std::span<std::byte> from = shard.snapshot->contents(*shard.entry);
      const size_t bytes = common->count() * element;
      const std::optional<size_t> start = checkpoint::start_if_contiguous(*common, block);
      const std::span<std::byte> dense =
          start ? from.subspan(*start * element, bytes) : exchange.scratch(bytes);
      if (!start) checkpoint::copy_overlap(dense.data(), *common, from.data(), block, element);
      exchange.send(rank, dense);
    }
  }
}

void receive_shards(Exchange& exchange, int me, const ByBlock<HeldShard>& held, const Offers& offers,
                    const Snapshot& into) {
  struct Piece {
    const Snapshot::Entry* entry;
    const std::byte* bytes;
    Block block;
  };
  std::vector<Piece> to_copy;
  for (const Snapshot::Entry& entry : into.entries()) {
    const size_t element = collectives::size_of(entry.type.element);
    const Block wanted = entry.block();
    size_t found = 0;
    for (const auto& [block, holders] : offers.blocks_of(entry.name)) {
      const std::optional<Block> common = checkpoint::intersect(block, wanted);
      if (!common) continue;
      found += common->count();
      const int sender = offers.sender(entry.name, block, me);
      if (sender == me) {
        const HeldShard& own = held.at(entry.name).at(block);
        to_copy.push_back({&entry, own.snapshot->contents(*own.entry).data(), block});
        continue;
      }
      const size_t bytes = common->count() * element;
      const std::optional<size_t> start = checkpoint::start_if_contiguous(*common, wanted);
      const auto dense =
          start ? into.contents(entry).subspan(*start * element, bytes) : exchange.scratch(bytes);
      exchange.receive(sender, dense);
      if (!start) to_copy.push_back({&entry, dense.data(), *common});
    }
    if (found != wanted.count())
      throw Failure(Failure::Kind::kMismatch, "the saved shards of ", in_quotes(entry.name),
                    " leave a gap, or overlap");
  }
  exchange.wait();
  for (const auto& [entry, bytes, block] : to_copy) {
    checkpoint::copy_overlap(into.contents(*entry).data(), entry->block(), bytes, block,
                             collectives::size_of(entry->type.element));
  }
}

}  // namespace

void reshard(Context& context, const HeldParts& held, Registry& registry, Snapshot& spare) {
  Engine& world = *context.sets().engine(0);
  const int me = context.topology().rank();
  const ByBlock<HeldShard> shards = list_held(held);
  require_all_tracked(world, shards, registry);

  // A survivor at the same size needs nothing, and says nothing.
  ShardIndex wanted = registry.index_of_tensors(checkpoint::Scope::kShard);
  const auto same = std::ranges::find_if(
      held.parts, [&](const Part& part) { return part.shards.index(checkpoint::Scope::kShard) == wanted; });
  std::erase_if(wanted, [&](const auto& shard) { return same != held.parts.end() || shard.bytes() == 0; });
  const std::vector<RankShard> needs = gather_shards(world, "needed shards", wanted);
  if (!needs.empty()) {
    const Offers offers(gather_shards(world, "offered shards", offer(shards, needs)));
    std::erase_if(wanted, [&](const auto& shard) { return !offers.has(shard); });
    spare.lay_out(wanted);
    spare.provide_on_host(registry.footprint().gpu);
    Exchange exchange(context);
    send_shards(exchange, me, shards, needs, offers);
    receive_shards(exchange, me, shards, offers, spare);
    registry.load(spare);
  }
  if (same != held.parts.end()) registry.load(same->shards);
}

}  // namespace roundel::runtime
