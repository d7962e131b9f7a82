#include "checkpoint/index.h"

namespace roundel::checkpoint {
namespace {

/// It is followed by the name and the shape, and for a shard by its placement.
struct EntryHead {
  uint32_t name_bytes;
  uint8_t kind;  ///< Twice the scope, and 1 for an object.
  uint8_t element;
  uint8_t on_gpu;
  uint8_t dimensions;
};

[[noreturn]] void throw_malformed() { throw Damage("its list of contents is malformed"); }

void take(std::string_view& index, void* to, size_t bytes) {
  if (index.size() < bytes) throw_malformed();
  index.remove_prefix(index.copy(static_cast<char*>(to), bytes));
}

/// Returns the bytes of a tensor of that shape.
size_t take_shape(std::string_view& index, const EntryHead& head, std::vector<int64_t>& shape) {
  size_t bytes = kElementBytes[head.element];
  shape.resize(head.dimensions);
  for (int64_t& length : shape) {
    take(index, &length, sizeof length);
    if (length < 0 || __builtin_mul_overflow(bytes, length, &bytes)) throw_malformed();
  }
  return bytes;
}

void take_placement(std::string_view& index, const EntryHead& head, Entry& entry) {
  auto& [whole, offset] = entry.placement;
  take_shape(index, head, whole);
  take_shape(index, head, offset);
  for (size_t axis = 0; axis < whole.size(); ++axis) {
    if (offset[axis] > whole[axis] - entry.shape[axis]) throw_malformed();
  }
}

}  // namespace

size_t Entry::bytes() const {
  size_t product = kElementBytes.at(element);
  for (const int64_t length : shape) product *= length;
  return product;
}

std::string encode_index(std::span<const Entry> entries) {
  std::string index;
  for (const auto& [name, is_object, element, on_gpu, shape, scope, placement] : entries) {
    const auto kind = static_cast<uint8_t>(2 * static_cast<int>(scope) + (is_object ? 1 : 0));
    const EntryHead head{static_cast<uint32_t>(name.size()), kind, element, on_gpu,
                         static_cast<uint8_t>(shape.size())};
    index.append(reinterpret_cast<const char*>(&head), sizeof head).append(name);
    for (const auto* numbers : {&shape, &placement.whole, &placement.offset}) {
      for (const int64_t number : *numbers)
        index.append(reinterpret_cast<const char*>(&number), sizeof number);
    }
  }
  return index;
}

std::vector<Entry> decode_index(std::string_view index, size_t most_bytes) {
  std::vector<Entry> entries;
  while (!index.empty()) {
    EntryHead head{};
    take(index, &head, sizeof head);
    const bool is_object = head.kind % 2 == 1;
    const auto scope = static_cast<Scope>(head.kind / 2);
    if (head.element >= kElementBytes.size() || scope > Scope::kPerRank ||
        (is_object && (head.on_gpu != 0 || scope == Scope::kShard)) || head.name_bytes > index.size())
      throw_malformed();
    Entry& entry = entries.emplace_back(
        Entry{std::string(head.name_bytes, '\0'), is_object, head.element, head.on_gpu != 0, {}, scope});
    take(index, entry.name.data(), entry.name.size());
    const size_t bytes = take_shape(index, head, entry.shape);
    if (scope == Scope::kShard) take_placement(index, head, entry);
    if (bytes > most_bytes) throw_malformed();
    most_bytes -= bytes;
  }
  return entries;
}

}  // namespace roundel::checkpoint
