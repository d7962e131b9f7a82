#pragma once

#include <span>
#include <string>
#include <vector>

#include "collectives/scratch.h"
#include "runtime/engine/description.h"

namespace roundel::runtime {

/// A whole copy of a program's state, in the host's memory. Filling it again reuses that memory.
class Snapshot {
 public:
  /// A tensor, or else the bytes that an object has been saved as.
  struct Entry {
    std::string name;
    bool is_object = false;
    TensorType type;
    size_t offset = 0;
  };

  /// Sets the entries' offsets, and makes room. The contents are lost.
  void lay_out(std::vector<Entry> entries);

  /// Makes room for so many bytes, and has the kernel back it with memory now. The contents are lost.
  void warm_up(size_t bytes);

  [[nodiscard]] const std::vector<Entry>& entries() const { return entries_; }
  [[nodiscard]] std::span<std::byte> contents() const { return {memory_.data(), bytes_}; }
  [[nodiscard]] std::span<std::byte> contents(const Entry& entry) const {
    return contents().subspan(entry.offset, entry.type.bytes());
  }

  /// The list of entries, as docs/elastic.md describes it for checkpoints.
  [[nodiscard]] std::string index() const;
  /// lay_out() with the entries of an index. Throws Failure if that is malformed or needs more than
  /// `most_bytes`.
  void lay_out(std::string_view index, size_t most_bytes);

 private:
  std::vector<Entry> entries_;
  collectives::Scratch memory_;
  size_t bytes_ = 0;
  size_t capacity_ = 0;
};

}  // namespace roundel::runtime
