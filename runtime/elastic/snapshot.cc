#include "runtime/elastic/snapshot.h"

#include "collectives/scratch.h"
#include "common/failure.h"

namespace roundel::runtime {
namespace {

/// In an index it is followed by the name and the shape.
struct EntryHead {
  uint32_t name_bytes;
  uint8_t is_object;
  uint8_t element;
  uint8_t on_gpu;
  uint8_t dimensions;
};

[[noreturn]] void throw_malformed() { refuse("its list of contents is malformed"); }

void take(std::string_view& index, void* to, size_t bytes) {
  if (index.size() < bytes) throw_malformed();
  index.remove_prefix(index.copy(static_cast<char*>(to), bytes));
}

}  // namespace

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
  lay_out({{.type = {DataType::kUint8, {static_cast<int64_t>(bytes)}}}});
  for (size_t offset = 0; offset < bytes; offset += kPage) host_.data()[offset] = {};
}

void Snapshot::read_all(const std::function<void(std::span<const std::byte>)>& take) const {
  constexpr size_t kPieceBytes = 16 << 20;
  gpu_.await();
  collectives::Scratch piece;
  for (const Entry& entry : entries_) {
    const std::span<const std::byte> whole = contents(entry);
    if (!buffer_of(entry).is_on_device()) {
      take(whole);
      continue;
    }
    for (size_t at = 0; at < whole.size(); at += kPieceBytes) {
      const size_t bytes = std::min(kPieceBytes, whole.size() - at);
      gpu_.copy({piece.reserve(kPieceBytes), whole.data() + at, bytes}, -1);
      take({piece.data(), bytes});
    }
  }
}

std::string Snapshot::index() const {
  std::string index;
  for (const auto& [name, is_object, type, offset] : entries_) {
    const EntryHead head{static_cast<uint32_t>(name.size()), is_object, static_cast<uint8_t>(type.element),
                         type.on_gpu, static_cast<uint8_t>(type.shape.size())};
    index.append(reinterpret_cast<const char*>(&head), sizeof head).append(name);
    for (const int64_t length : type.shape)
      index.append(reinterpret_cast<const char*>(&length), sizeof length);
  }
  return index;
}

void Snapshot::lay_out(std::string_view index, size_t most_bytes) {
  std::vector<Entry> entries;
  while (!index.empty()) {
    EntryHead head{};
    take(index, &head, sizeof head);
    if (head.element >= collectives::kDataTypes || (head.is_object != 0 && head.on_gpu != 0) ||
        head.name_bytes > index.size())
      throw_malformed();
    Entry& entry = entries.emplace_back(Entry{
        std::string(head.name_bytes, '\0'),
        head.is_object != 0,
        {static_cast<DataType>(head.element), std::vector<int64_t>(head.dimensions), head.on_gpu != 0}});
    take(index, entry.name.data(), entry.name.size());
    size_t bytes = size_of(entry.type.element);
    for (int64_t& length : entry.type.shape) {
      take(index, &length, sizeof length);
      if (length < 0 || __builtin_mul_overflow(bytes, length, &bytes)) throw_malformed();
    }
    if (bytes > most_bytes) throw_malformed();
    most_bytes -= bytes;
  }
  lay_out(std::move(entries));
}

}  // namespace roundel::runtime
