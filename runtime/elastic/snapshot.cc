#include "runtime/elastic/snapshot.h"

#include <algorithm>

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
    if (entry.live != nullptr) continue;
    entry.offset = entry.type.on_gpu ? gpu_bytes : host_bytes;
    gpu_bytes += gpu_bytes_of(entry.type);
    host_bytes += entry.type.on_gpu ? 0 : entry.type.bytes();
  }
  // An object that grows a little with each commit must not cost a new buffer each time.
  if (!host_.holds(host_bytes)) host_.allocate(host_bytes + host_bytes / 8);
  is_in_place_ = std::ranges::any_of(entries, &Entry::live);
  entries_ = std::move(entries);
  host_bytes_ = host_bytes;
  gpu_bytes_ = gpu_bytes;
}

void Snapshot::provide_on_host(int gpu) {
  const Buffer::Kind kind = gpu < 0 ? Buffer::Kind::kPageable : Buffer::Kind::kPinned;
  if (gpu_bytes_ != 0 && !gpu_.holds(gpu_bytes_, kind)) gpu_.allocate(gpu_bytes_, kind, gpu);
  gpu_.await();
}

void Snapshot::clear() {
  lay_out(std::vector<Entry>());
  host_.release();
  gpu_.release();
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
  if (entry.live != nullptr ? !entry.type.on_gpu : !buffer_of(entry).is_on_device()) return take(whole);
  collectives::Scratch piece;
  for (size_t at = 0; at < whole.size(); at += kPieceBytes) {
    const size_t bytes = std::min(kPieceBytes, whole.size() - at);
    gpu_.copy({piece.reserve(bytes), whole.data() + at, bytes}, entry.gpu);
    take({piece.data(), bytes});
  }
}

void Snapshot::copy(const Entry& entry, const Snapshot& other, const Entry& others) const {
  const collectives::nccl::Copy bytes{contents(entry).data(), other.contents(others).data(),
                                      entry.type.bytes()};
  if (bytes.bytes == 0) return;
  other.buffer_of(others).copy(bytes, others.gpu);
}

checkpoint::Entry Snapshot::Entry::listed(checkpoint::Scope scope) const {
  return {name, is_object, static_cast<uint8_t>(type.element), type.on_gpu, type.shape, scope, placement};
}

std::vector<checkpoint::Entry> Snapshot::index(checkpoint::Scope scope) const {
  std::vector<checkpoint::Entry> index;
  index.reserve(entries_.size());
  for (const Entry& entry : entries_) index.push_back(entry.listed(scope));
  return index;
}

void Snapshot::lay_out(std::span<const checkpoint::Entry> index) {
  std::vector<Entry> entries;
  for (const auto& [name, is_object, element, on_gpu, shape, scope, placement] : index)
    entries.push_back({name, is_object, {static_cast<DataType>(element), shape, on_gpu}, placement});
  lay_out(std::move(entries));
}

}  // namespace roundel::runtime
