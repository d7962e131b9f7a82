#include "runtime/elastic/snapshot.h"

#include <sys/mman.h>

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

[[noreturn]] void throw_malformed() {
  throw Failure(Failure::Kind::kInvalidArgument, "its list of contents is malformed");
}

void take(std::string_view& index, void* to, size_t bytes) {
  if (index.size() < bytes) throw_malformed();
  index.remove_prefix(index.copy(static_cast<char*>(to), bytes));
}

/// With small pages, most of the time that it takes to fill a new snapshot is faults.
void ask_for_huge_pages(std::byte* memory, size_t bytes) {
  constexpr size_t kHugePage = 2 << 20;
  void* first = memory;
  if (std::align(kHugePage, kHugePage, first, bytes) != nullptr)
    ::madvise(first, bytes - bytes % kHugePage, MADV_HUGEPAGE);
}

}  // namespace

void Snapshot::lay_out(std::vector<Entry> entries) {
  entries_.clear();
  bytes_ = 0;
  size_t bytes = 0;
  for (Entry& entry : entries) {
    entry.offset = bytes;
    bytes += entry.type.bytes();
  }
  // An object that grows a little with each commit must not cost a new buffer each time.
  if (bytes > capacity_) {
    capacity_ = 0;
    ask_for_huge_pages(memory_.reserve(bytes + bytes / 8), bytes);
    capacity_ = bytes + bytes / 8;
  }
  entries_ = std::move(entries);
  bytes_ = bytes;
}

void Snapshot::warm_up(size_t bytes) {
  constexpr size_t kPage = 4096;
  lay_out({{.type = {DataType::kUint8, {static_cast<int64_t>(bytes)}}}});
  for (size_t offset = 0; offset < bytes; offset += kPage) memory_.data()[offset] = {};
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
    if (head.element >= collectives::kDataTypes || head.name_bytes > index.size()) throw_malformed();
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
