#pragma once

#include <roundel/roundel.h>

#include "runtime/api/errors.h"
#include "runtime/engine/operation.h"

// Checks what a caller passed, and puts it into the engine's terms. Everything here throws Failure.
namespace roundel::runtime::api {

[[noreturn]] void refuse_struct_size(const char* name, size_t size, size_t known_size);

/// The caller's size-tagged struct, or `defaults` for NULL. Every struct still has its first size; once one
/// grows, its older sizes must be laid over the defaults here.
template <class Struct>
const Struct& read_struct(const Struct* given, const Struct& defaults, const char* name) {
  if (given == nullptr) return defaults;
  if (given->struct_size != sizeof(Struct)) refuse_struct_size(name, given->struct_size, sizeof(Struct));
  return *given;
}

/// Each sets the name and terms of the operation, and returns the process set.
int read_options(Kind kind, const roundel_options* options, Operation& operation);
int read_options(Kind kind, const roundel_reduce_options* options, Operation& operation);

/// Gives the operation one tensor, whose output has the type and shape of its input.
void read_tensor_pair(const roundel_tensor* input, const roundel_tensor* output, Operation& operation);

void clear_tensors(Operation& operation);

}  // namespace roundel::runtime::api
