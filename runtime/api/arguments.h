#pragma once

#include <roundel/roundel.h>

#include <algorithm>
#include <cstring>

#include "collectives/layout.h"
#include "runtime/api/errors.h"
#include "runtime/engine/operation.h"

// Checks what a caller passed, and puts it into the engine's terms. Everything here throws Failure.
namespace roundel::runtime::api {

[[noreturn]] void refuse_struct_size(const char* name, size_t size, size_t known_size);

/// The caller's struct, or `defaults` for NULL. Its `struct_size` must be this release's, so do not use it
/// for a struct that has gained a field since its first release.
template <class Struct>
const Struct& read_struct(const Struct* given, const Struct& defaults, const char* name) {
  if (given == nullptr) return defaults;
  if (given->struct_size != sizeof(Struct)) refuse_struct_size(name, given->struct_size, sizeof(Struct));
  return *given;
}

/// For a struct that has grown. An older one is copied over `defaults`, so what it lacks keeps its default.
template <class Struct>
const Struct& read_grown(const Struct* given, Struct& defaults, std::initializer_list<size_t> older_sizes,
                         const char* name) {
  if (given == nullptr || std::ranges::count(older_sizes, given->struct_size) == 0)
    return read_struct(given, defaults, name);
  std::memcpy(&defaults, given, given->struct_size);
  return defaults;
}

[[nodiscard]] Completion read_completion(roundel_completion given);
[[nodiscard]] std::chrono::milliseconds read_timeout(int64_t given);

/// Each sets the name and terms of the operation, and returns the process set.
int read_options(Kind kind, const roundel_options* options, Operation& operation);
int read_options(Kind kind, const roundel_reduce_options* options, Operation& operation);

/// In this order, after the options.
void read_inputs(const roundel_tensor* inputs, size_t count, Operation& operation);
/// One for each input. `position` is this rank's among the process set's `members`.
void read_outputs(const roundel_tensor* outputs, int members, int position, Operation& operation);
/// Checks a tensor that has a block like the input for each member, and returns its memory.
[[nodiscard]] std::byte* read_whole(const roundel_tensor* whole, int members, int position,
                                    Operation& operation);
/// For kAlltoallInto.
void read_exchange(const int64_t* send_splits, const roundel_tensor* output, const int64_t* receive_splits,
                   int members, Operation& operation);
void read_allocator(const roundel_allocator* allocator, Operation& operation);
void read_splits(const roundel_splits* splits, int members, Operation& operation);

/// For an operation whose description is that of its output, which read_inputs() has read.
inline void make_output(Buffers& buffers) {
  buffers.output = const_cast<std::byte*>(std::exchange(buffers.input, nullptr));
}

/// `role` is "root" or the like.
void require_member(const collectives::Layout& layout, int rank, const char* role, Kind kind);
/// Returns whether it is this rank.
bool read_root(const collectives::Layout& layout, int root, Operation& operation);

/// Checks all of a tensor. `role` is "input" or the like. What is only copied needs no alignment on the CPU.
[[nodiscard]] TensorType read_checked_type(const roundel_tensor* tensor, const char* role,
                                           bool is_only_copied = false);
/// With no data. It points into `type`.
[[nodiscard]] roundel_tensor tensor_of(const TensorType& type);

[[nodiscard]] std::vector<int> read_ranks(const int32_t* ranks, size_t count);

}  // namespace roundel::runtime::api
