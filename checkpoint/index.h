#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "checkpoint/block.h"
#include "common/failure.h"

// A checkpoint's list of contents. docs/checkpoints.md describes its format.
namespace roundel::checkpoint {

/// A file is not whole. The text is a clause about "it".
class Damage : public Failure {
 public:
  explicit Damage(const std::string& what) : Failure(Kind::kInvalidArgument, what) {}
};

/// By element type, numbered as in the C API.
inline constexpr std::array<uint8_t, 13> kElementBytes{1, 1, 2, 2, 4, 4, 8, 8, 2, 2, 4, 8, 1};

/// How an entry differs between ranks.
enum class Scope : uint8_t { kReplicated, kShard, kPerRank };

/// Where a shard lies. Both are empty for other entries.
struct Placement {
  std::vector<int64_t> whole;
  std::vector<int64_t> offset;

  bool operator==(const Placement&) const = default;
};

/// A tensor, or else the bytes that an object has been saved as.
struct Entry {
  std::string name;
  bool is_object = false;
  uint8_t element = 0;
  bool on_gpu = false;
  std::vector<int64_t> shape;
  Scope scope = Scope::kReplicated;
  Placement placement{};

  [[nodiscard]] size_t bytes() const;
  /// For a shard.
  [[nodiscard]] Block block() const { return {placement.offset, shape}; }
  bool operator==(const Entry&) const = default;
};

[[nodiscard]] std::string encode_index(std::span<const Entry> entries);

/// Throws Damage if the index is malformed, or its entries have more than `most_bytes`.
[[nodiscard]] std::vector<Entry> decode_index(std::string_view index, size_t most_bytes = SIZE_MAX);

}  // namespace roundel::checkpoint
