#include "runtime/elastic/differences.h"

#include <future>

#include "checkpoint/checksum.h"
#include "common/quiet_thread.h"
#include "runtime/engine/own_operations.h"

namespace roundel::runtime {
namespace {

template <class Range>
uint64_t checksum_of(const Range& range) {
  checkpoint::Checksum sum;
  sum.add(std::as_bytes(std::span(range)));
  return sum.value();
}

Checksums checksums_of(const Snapshot& snapshot) {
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

}  // namespace

Checksums Checksums::of(const Snapshot& snapshot, const std::function<void()>& meanwhile) {
  constexpr size_t kBytesWorthAThread = 4 << 20;
  if (snapshot.host_contents().size() + snapshot.gpu_bytes() < kBytesWorthAThread) {
    meanwhile();
    return checksums_of(snapshot);
  }
  std::packaged_task<Checksums()> task([&] { return checksums_of(snapshot); });
  std::future<Checksums> sums = task.get_future();
  std::thread thread = start_quiet_thread("roundel-sums", std::ref(task));
  try {
    meanwhile();
  } catch (...) {
    thread.join();
    throw;
  }
  thread.join();
  return sums.get();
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
