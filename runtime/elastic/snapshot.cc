#include "runtime/elastic/snapshot.h"

#include "collectives/scratch.h"
#include "common/failure.h"

namespace roundel::runtime {

static_assert(checkpoint::kElementBytes.size() == collectives::kArithmeticTypes);

// The copying kernel is fastest between aligned addresses.
size_t Snapshot::gpu_bytes_of(const TensorType& type) {
  return type.on_gpu ? collectives::round_up(type.bytes(), 256) : 0;
}

void Snapshot::lay_out(std::vector<Entry> entries) {
  entries_.clear();
  host_bytes_ = gpu_bytes_ = 0;
  size_t host_bytes = 0;
  size_t gpu_bytes = 0;
  for (Entry& entry : entries) {
    entry.offset = entry.type.on_gpu ? gpu_bytes : host_bytes;
    gpu_bytes += gpu_bytes_of(entry.type);
    host_bytes += entry.type.on_gpu ? 0 : entry.type.bytes();
  }
  // An object that grows a little with each commit must not cost a new buffer each time.
  if (!host_.holds(host_bytes)) host_.allocate(host_bytes + host_bytes / 8);
  entries_ = std::move(entries);
  host_bytes_ = host_bytes;
  gpu_bytes_ = gpu_bytes;
}

void Snapshot::warm_up(size_t bytes) {
  constexpr size_t kPage = 4096;
  lay_out(std::vector<Entry>{{.type = {DataType::kUint8, {static_cast<int64_t>(bytes)}}}});
  for (size_t offset = 0; offset < bytes; offset += kPage) host_.data()[offset] = {};
}

void Snapshot::read(const Entry& entry, const checkpoint::Sink& take) const {
  constexpr size_t kPieceBytes = 16 << 20;
  const std::span<const std::byte> whole = contents(entry);
  buffer_of(entry).await();
  if (!buffer_of(entry).is_on_device()) return take(whole);
  collectives::Scratch piece;
  for (size_t at = 0; at < whole.size(); at += kPieceBytes) {
    const size_t bytes = std::min(kPieceBytes, whole.size() - at);
    gpu_.copy({piece.reserve(bytes), whole.data() + at, bytes}, -1);
    take({piece.data(), bytes});
  }
}

std::vector<checkpoint::Entry> Snapshot::index() const {
  std::vector<checkpoint::Entry> index;
  index.reserve(entries_.size());
  for (const auto& [name, is_object, type, offset] : entries_)
    index.push_back({name, is_object, static_cast<uint8_t>(type.element), type.on_gpu, type.shape});
  return index;
}

void Snapshot::lay_out(std::span<const checkpoint::Entry> index) {
  std::vector<Entry> entries;
  for (const auto& [name, is_object, element, on_gpu, shape] : index)
    entries.push_back({name, is_object, {static_cast<DataType>(element), shape, on_gpu}});
  lay_out(std::move(entries));
}

}  // namespace roundel::runtime
