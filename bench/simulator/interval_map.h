#pragma once

#include <algorithm>
#include <limits>
#include <vector>

#include "collectives/slices.h"

namespace roundel::simulator {

/// A value for every byte of a memory, at first T{}. Equal neighbours are kept as one.
template <class T>
class IntervalMap {
 public:
  /// Calls visit(Slice, const T&) for each part of `bytes`, in order.
  template <class Visit>
  void for_each(collectives::Slice bytes, Visit visit) const {
    for (size_t index = find(bytes.first), at = bytes.first; at < bytes.end(); ++index) {
      const size_t end = std::min(bytes.end(), end_of(index));
      visit(collectives::Slice{at, end - at}, entries_[index].value);
      at = end;
    }
  }

  /// The value of a byte, and for how many bytes from there it holds.
  [[nodiscard]] std::pair<T, size_t> at(size_t byte) const {
    const size_t index = find(byte);
    return {entries_[index].value, end_of(index) - byte};
  }

  /// Calls change(T&) for each part of `bytes`.
  template <class Change>
  void update(collectives::Slice bytes, Change change) {
    const size_t first = split(bytes.first);
    const size_t last = split(bytes.end());
    for (size_t index = first; index < last; ++index) change(entries_[index].value);
    const auto end = entries_.begin() + last + 1;
    const auto is_equal = [](const Entry& left, const Entry& right) { return left.value == right.value; };
    entries_.erase(std::unique(entries_.begin() + (first == 0 ? 0 : first - 1), end, is_equal), end);
  }

  void assign(collectives::Slice bytes, const T& value) {
    update(bytes, [&](T& each) { each = value; });
  }

  void clear() { entries_.assign(1, {}); }

 private:
  struct Entry {
    size_t first = 0;
    T value{};
  };

  [[nodiscard]] size_t find(size_t byte) const {
    return std::ranges::upper_bound(entries_, byte, {}, &Entry::first) - entries_.begin() - 1;
  }
  [[nodiscard]] size_t end_of(size_t index) const {
    return index + 1 == entries_.size() ? std::numeric_limits<size_t>::max() : entries_[index + 1].first;
  }
  /// Returns the entry that begins at the byte.
  size_t split(size_t byte) {
    const size_t index = find(byte);
    if (entries_[index].first == byte) return index;
    entries_.insert(entries_.begin() + index + 1, Entry{byte, entries_[index].value});
    return index + 1;
  }

  std::vector<Entry> entries_ = std::vector<Entry>(1);
};

}  // namespace roundel::simulator
