#pragma once

#include <boost/unordered/unordered_flat_map.hpp>
#include <optional>
#include <vector>

#include "runtime/engine/operation.h"

namespace roundel::runtime {

/// The descriptions that a process set's members have told each other, numbered from 0. All members add the
/// same ones in the same order, so a description then travels as one bit.
class Catalog {
 public:
  struct Entry {
    Description description;
    uint64_t key;
    /// The first entry with the same key: this one, unless the name has been used in several ways.
    size_t namesake;
  };

  [[nodiscard]] size_t size() const { return entries_.size(); }
  [[nodiscard]] const Entry& operator[](size_t id) const { return entries_[id]; }

  /// By Operation::hash.
  [[nodiscard]] std::optional<size_t> find(uint64_t hash) const;

  /// Adds those of these encoded descriptions that are new.
  void add(std::string_view encoded);

  void clear();

 private:
  std::vector<Entry> entries_;
  boost::unordered_flat_map<uint64_t, size_t> by_hash_;
  boost::unordered_flat_map<uint64_t, size_t> by_key_;
};

}  // namespace roundel::runtime
