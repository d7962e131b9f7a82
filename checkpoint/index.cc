#include "checkpoint/index.h"

namespace roundel::checkpoint {
namespace {

/// It is followed by the name and the shape.
struct EntryHead {
  uint32_t name_bytes;
  uint8_t is_object;
  uint8_t element;
  uint8_t on_gpu;
  uint8_t dimensions;
};

[[noreturn]] void throw_malformed() { throw Damage("its list of contents is malformed"); }

void take(std::string_view& index, void* to, size_t bytes) {
  if (index.size() < bytes) throw_malformed();
  index.remove_prefix(index.copy(static_cast<char*>(to), bytes));
}

}  // namespace

size_t Entry::bytes() const {
  size_t product = kElementBytes.at(element);
  for (const int64_t length : shape) product *= length;
  return product;
}

std::string encode_index(std::span<const Entry> entries) {
  std::string index;
  for (const auto& [name, is_object, element, on_gpu, shape] : entries) {
    const EntryHead head{static_cast<uint32_t>(name.size()), is_object, element, on_gpu,
                         static_cast<uint8_t>(shape.size())};
    index.append(reinterpret_cast<const char*>(&head), sizeof head).append(name);
    for (const int64_t length : shape) index.append(reinterpret_cast<const char*>(&length), sizeof length);
  }
  return index;
}

std::vector<Entry> decode_index(std::string_view index, size_t most_bytes) {
  std::vector<Entry> entries;
  while (!index.empty()) {
    EntryHead head{};
    take(index, &head, sizeof head);
    if (head.element >= kElementBytes.size() || (head.is_object != 0 && head.on_gpu != 0) ||
        head.name_bytes > index.size())
      throw_malformed();
    Entry& entry =
        entries.emplace_back(Entry{std::string(head.name_bytes, '\0'), head.is_object != 0, head.element,
                                   head.on_gpu != 0, std::vector<int64_t>(head.dimensions)});
    take(index, entry.name.data(), entry.name.size());
    size_t bytes = kElementBytes[entry.element];
    for (int64_t& length : entry.shape) {
      take(index, &length, sizeof length);
      if (length < 0 || __builtin_mul_overflow(bytes, length, &bytes)) throw_malformed();
    }
    if (bytes > most_bytes) throw_malformed();
    most_bytes -= bytes;
  }
  return entries;
}

}  // namespace roundel::checkpoint
