#include "runtime/engine/description.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "common/failure.h"
#include "runtime/support/printable.h"

namespace roundel::runtime {
namespace {

static_assert(std::endian::native == std::endian::little,
              "numbers cross between hosts as they lie in memory");

// The encoding: a Head, the name, the subject, and for each tensor a TensorHead and its shape.
struct Head {
  Terms terms;
  uint64_t number;
  uint32_t name_bytes;
  uint32_t tensors;
  uint64_t subject_bytes;
};
static_assert(sizeof(Head) == 48);

struct TensorHead {
  DataType element;
  uint8_t dimensions;
  uint8_t on_gpu;
};

[[noreturn]] void throw_malformed() {
  throw Failure(Failure::Kind::kAborted, "a peer sent a malformed description of an operation");
}

template <class T>
void put(std::string& bytes, const T& value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
}

std::string_view take(std::string_view& bytes, size_t length) {
  if (bytes.size() < length) throw_malformed();
  const std::string_view taken = bytes.substr(0, length);
  bytes.remove_prefix(length);
  return taken;
}

template <class T>
T take(std::string_view& bytes) {
  T value{};
  std::memcpy(&value, take(bytes, sizeof value).data(), sizeof value);
  return value;
}

}  // namespace

const char* name_of(Kind kind) {
  constexpr std::array<const char*, kKinds> kNames{
      "allreduce",     "reducescatter",  "broadcast", "allgather",
      "alltoall",      "barrier",        "join",      "a change of process sets",
      "reduce",        "allgather_into", "gather",    "scatter",
      "alltoall_into", "destruction",    "send",      "receive"};
  return kNames[static_cast<size_t>(kind)];
}

const char* name_of(ReduceOp op) {
  constexpr std::array<const char*, kReduceOps> kNames{
      "average", "sum", "Adasum", "min", "max", "product", "bitwise and", "bitwise or", "bitwise xor"};
  return kNames[static_cast<size_t>(op)];
}

const char* name_of(DataType type) {
  constexpr std::array<const char*, collectives::kDataTypes> kNames{
      "uint8",  "int8",      "uint16",     "int16",         "uint32",     "int32",
      "uint64", "int64",     "float16",    "bfloat16",      "float32",    "float64",
      "bool",   "complex64", "complex128", "float8_e4m3fn", "float8_e5m2"};
  return kNames[static_cast<size_t>(type)];
}

std::string TensorType::shape_text() const {
  std::string text;
  for (const int64_t length : shape)
    text += concat(text.empty() ? "" : ", ", length == kOpen ? "any" : concat(length));
  return concat('[', text, ']');
}

uint64_t Description::key() const { return number != 0 ? number : XXH3_64bits(name.data(), name.size()); }

uint64_t Description::hash() const {
  uint64_t state = mix(0, key());
  if (number != 0 && !name.empty()) state = mix(state, XXH3_64bits(name.data(), name.size()));
  state = mix(state, std::bit_cast<uint64_t>(terms.prescale));
  state = mix(state, std::bit_cast<uint64_t>(terms.postscale));
  state = mix(state, uint64_t{terms.alone} << 48 | static_cast<uint64_t>(terms.root) << 16 |
                         static_cast<uint64_t>(terms.kind) << 8 | static_cast<uint64_t>(terms.op));
  for (const TensorType& tensor : tensors) {
    state = mix(state, tensor.shape.size() << 16 | uint64_t{tensor.on_gpu} << 8 |
                           static_cast<uint64_t>(tensor.element));
    for (const int64_t length : tensor.shape) state = mix(state, length);
  }
  return mix(state, subject.empty() ? tensors.size() : XXH3_64bits(subject.data(), subject.size()));
}

void Description::encode(std::string& bytes) const {
  put(bytes, Head{terms, number, static_cast<uint32_t>(name.size()), static_cast<uint32_t>(tensors.size()),
                  subject.size()});
  bytes += name;
  bytes += subject;
  for (const TensorType& tensor : tensors) {
    put(bytes, TensorHead{tensor.element, static_cast<uint8_t>(tensor.shape.size()), tensor.on_gpu});
    for (const int64_t length : tensor.shape) put(bytes, length);
  }
}

Description Description::decode(std::string_view& bytes) {
  const auto head = take<Head>(bytes);
  if (static_cast<int>(head.terms.kind) >= kKinds || static_cast<int>(head.terms.op) >= kReduceOps) {
    throw_malformed();
  }
  Description description{std::string(take(bytes, head.name_bytes)), head.number, head.terms, {}};
  description.subject = take(bytes, head.subject_bytes);
  for (uint32_t i = 0; i < head.tensors; ++i) {
    const auto [element, dimensions, on_gpu] = take<TensorHead>(bytes);
    if (static_cast<int>(element) >= collectives::kDataTypes) throw_malformed();
    TensorType& tensor = description.tensors.emplace_back(TensorType{element, {}, on_gpu != 0});
    for (int axis = 0; axis < dimensions; ++axis) tensor.shape.push_back(take<int64_t>(bytes));
  }
  return description;
}

std::string Description::label() const {
  if (name.empty()) return concat('#', ordinal());
  return number == 0 ? in_quotes(name) : concat('#', ordinal(), ' ', in_quotes(name));
}

bool Description::has_scalar() const {
  return std::any_of(tensors.begin(), tensors.end(),
                     [](const TensorType& tensor) { return tensor.shape.empty(); });
}

bool Description::has_gpu_tensor() const {
  return std::any_of(tensors.begin(), tensors.end(), [](const TensorType& tensor) { return tensor.on_gpu; });
}

std::string Description::title(std::string_view group) const {
  if (terms.kind == Kind::kDestroy) return concat("the destruction of group ", in_quotes(group));
  if (!group.empty()) {
    if (terms.kind == Kind::kAgreement) return concat("the creation of group ", in_quotes(group));
    return concat(name_of(terms.kind), ' ', label(), " of group ", in_quotes(group));
  }
  if (terms.kind == Kind::kJoin || terms.kind == Kind::kAgreement) return name_of(terms.kind);
  return concat(name.empty() ? "unnamed " : "", name_of(terms.kind), ' ', label());
}

}  // namespace roundel::runtime
