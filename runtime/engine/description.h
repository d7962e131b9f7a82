#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "collectives/reduction.h"

namespace roundel::runtime {

using collectives::DataType;

enum class Kind : uint8_t {
  kAllreduce,
  kReducescatter,
  kBroadcast,
  kAllgather,
  kAlltoall,
  kBarrier,
  kJoin,
  kAgreement,  ///< The runtime's own: all ranks are about to make the same change of process sets.
  kReduce,
  kAllgatherInto,
  kGather,
  kScatter,
  kAlltoallInto,
  kDestroy,  ///< The last operation of a named group.
  kSend,     ///< This and the next are in no round.
  kReceive,
};
inline constexpr int kKinds = 16;

[[nodiscard]] constexpr bool reduces(Kind kind) {
  return kind == Kind::kAllreduce || kind == Kind::kReducescatter || kind == Kind::kReduce;
}

[[nodiscard]] constexpr bool has_root(Kind kind) {
  return kind == Kind::kBroadcast || kind == Kind::kReduce || kind == Kind::kGather || kind == Kind::kScatter;
}

/// Whether each rank may bring any number of rows.
[[nodiscard]] constexpr bool leaves_rows_open(Kind kind) {
  return kind == Kind::kAllgather || kind == Kind::kAlltoall || kind == Kind::kAlltoallInto;
}

/// Whether it can run with members that have joined. In the others, such a member would lose data or owe
/// some.
[[nodiscard]] constexpr bool tolerates_joined(Kind kind) {
  return kind == Kind::kAllreduce || kind == Kind::kAllgather || kind == Kind::kBarrier;
}

/// Numbered as in the C API.
enum class ReduceOp : uint8_t { kAverage, kSum, kAdasum, kMin, kMax, kProduct, kBitAnd, kBitOr, kBitXor };
inline constexpr int kReduceOps = 9;

[[nodiscard]] const char* name_of(Kind kind);
[[nodiscard]] const char* name_of(ReduceOp op);
[[nodiscard]] const char* name_of(DataType type);

/// One step of a hash over numbers. Encoding them first, for xxHash, took a tenth of a small allreduce's
/// time.
[[nodiscard]] inline uint64_t mix(uint64_t state, uint64_t value) {
  const auto product = static_cast<__uint128_t>(state ^ value) * 0x9e3779b97f4a7c15;
  return (static_cast<uint64_t>(product) ^ static_cast<uint64_t>(product >> 64)) + 0x2545f4914f6cdd1d;
}

struct TensorType {
  static constexpr int64_t kOpen = -1;  ///< In place of the rows, where ranks need not agree on them.

  DataType element = DataType::kUint8;
  std::vector<int64_t> shape;
  bool on_gpu = false;

  [[nodiscard]] size_t count() const {
    size_t product = 1;
    for (const int64_t length : shape) product *= length;
    return product;
  }
  [[nodiscard]] size_t bytes() const { return count() * collectives::size_of(element); }
  /// Not for a scalar.
  [[nodiscard]] size_t row_bytes() const {
    size_t product = collectives::size_of(element);
    for (size_t axis = 1; axis < shape.size(); ++axis) product *= shape[axis];
    return product;
  }
  /// "[2, 3]", or "[any, 3]".
  [[nodiscard]] std::string shape_text() const;

  bool operator==(const TensorType&) const = default;
};

/// An operation's options. Those that its kind does not have keep these values.
struct Terms {
  double prescale = 1;
  double postscale = 1;
  int32_t root = 0;  ///< A rank of the job.
  Kind kind = Kind::kBarrier;
  ReduceOp op = ReduceOp::kSum;
  uint16_t alone = 0;  ///< 1 if it is not to be fused. As wide as it takes for no byte to be padding.

  auto operator<=>(const Terms&) const = default;
};

/// All that ranks must agree on about an operation. They match operations by `name` and `number`.
struct Description {
  /// Unnamed operations are counted afresh after each join, in the low bits of `number`.
  static constexpr uint64_t kPerJoin = uint64_t{1} << 40;

  std::string name;
  uint64_t number = 0;  ///< Tells unnamed operations apart. A named one has 0, unless its group is ordered.
  Terms terms;
  std::vector<TensorType> tensors;
  std::string subject{};  ///< Of an agreement.

  [[nodiscard]] uint64_t ordinal() const { return number % kPerJoin; }
  [[nodiscard]] bool has_scalar() const;
  [[nodiscard]] bool has_gpu_tensor() const;

  /// Equal for descriptions that match by name. Operations that are ready together run in this order.
  [[nodiscard]] uint64_t key() const;

  /// Equal for equal descriptions. Sums of these are as unlikely to collide as they are themselves.
  [[nodiscard]] uint64_t hash() const;

  /// Appends to `bytes`.
  void encode(std::string& bytes) const;
  /// Takes one description off the front of `bytes`. Throws Failure if there is none.
  [[nodiscard]] static Description decode(std::string_view& bytes);

  /// "'loss'", "#12", or both.
  [[nodiscard]] std::string label() const;
  /// "allreduce 'loss'", "unnamed barrier #12", or in a named group "barrier #12 of group 'data'".
  [[nodiscard]] std::string title(std::string_view group = {}) const;

  bool operator==(const Description&) const = default;
};

}  // namespace roundel::runtime
