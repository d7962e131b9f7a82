#include "runtime/elastic/part_file.h"

namespace roundel::runtime {

PartFile::PartFile(const Snapshot& replicated, const HeldParts& held, const Part& part, uint64_t history)
    : sequence_(held.id.sequence),
      id_{history, static_cast<uint64_t>(part.rank), static_cast<uint64_t>(held.ranks)} {
  std::vector<std::pair<const Snapshot*, const Snapshot::Entry*>> sources;
  // The lengths of objects may differ between the writers, so those are the first one's, and do not count.
  const auto take_share = [&](const Snapshot& snapshot, checkpoint::Scope scope, size_t writer,
                              size_t writers) {
    size_t total = 0;
    for (const Snapshot::Entry& entry : snapshot.entries()) total += entry.is_object ? 0 : entry.type.bytes();
    size_t before = 0;
    for (const Snapshot::Entry& entry : snapshot.entries()) {
      const size_t bytes = entry.is_object ? 0 : entry.type.bytes();
      const size_t turn = entry.is_object ? 0 : (before + bytes / 2) / (total / writers + 1);
      before += bytes;
      if (turn != writer) continue;
      sources.emplace_back(&snapshot, &entry);
      index_.push_back(entry.listed(scope));
    }
  };
  take_share(replicated, checkpoint::Scope::kReplicated, part.rank, held.ranks);
  take_share(held.shards_of(part), checkpoint::Scope::kShard, part.replica.index, part.replica.count);
  take_share(part.per_rank, checkpoint::Scope::kPerRank, 0, 1);

  contents_.lay_out(index_);
  contents_.provide_on_host();
  for (auto entry = contents_.entries().begin(); const auto& [snapshot, source] : sources)
    contents_.copy(*entry++, *snapshot, *source);
}

checkpoint::Commit PartFile::commit() const {
  const auto pass = [this](const checkpoint::Sink& sink) {
    for (const Snapshot::Entry& entry : contents_.entries()) sink(contents_.contents(entry));
  };
  return {sequence_, index_, pass, id_};
}

}  // namespace roundel::runtime
