#include "runtime/elastic/differences.h"

#include "checkpoint/checksum.h"
#include "runtime/engine/own_operations.h"

namespace roundel::runtime {
namespace {

template <class Range>
uint64_t checksum_of(const Range& range) {
  checkpoint::Checksum sum;
  sum.add(std::as_bytes(std::span(range)));
  return sum.value();
}

}  // namespace

Checksums Checksums::of(const Snapshot& snapshot) {
  Checksums sums;
  for (const Snapshot::Entry& entry : snapshot.entries()) {
    checkpoint::Checksum sum;
    snapshot.read(entry, [&](std::span<const std::byte> piece) { sum.add(piece); });
    sums.entries.push_back(sum.value());
  }
  sums.contents = checksum_of(sums.entries);
  std::vector<checkpoint::Entry> index = snapshot.index();
  for (checkpoint::Entry& entry : index) {
    if (entry.is_object) entry.shape.clear();
  }
  sums.layout = checksum_of(checkpoint::encode_index(index));
  return sums;
}

void send_differences(Engine& world, const Snapshot& snapshot, std::span<const uint64_t> checksums,
                      const TakeEntry& take) {
  const std::vector<Snapshot::Entry>& entries = snapshot.entries();
  std::vector<uint64_t> roots(checksums.begin(), checksums.end());
  roots.resize(entries.size());
  broadcast_bytes(world, "checksums", std::as_writable_bytes(std::span(roots)), 0);
  std::vector<uint64_t> differs(entries.size());
  for (size_t i = 0; i < checksums.size(); ++i) differs[i] = checksums[i] != roots[i] ? 1 : 0;
  std::vector<uint64_t> differs_anywhere = differs;
  reduce_numbers(world, "differences", ReduceOp::kMax, differs_anywhere);

  std::string bytes;
  for (size_t i = 0; i < entries.size(); ++i) {
    if (differs_anywhere[i] == 0) continue;
    bytes.clear();
    if (world.layout().me() == 0) {
      snapshot.read(entries[i], [&](std::span<const std::byte> piece) {
        bytes.append(reinterpret_cast<const char*>(piece.data()), piece.size());
      });
    }
    broadcast_text(world, "difference", bytes, 0);
    if (differs[i] != 0) take(entries[i], std::as_bytes(std::span(bytes)));
  }
}

}  // namespace roundel::runtime
