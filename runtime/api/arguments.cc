#include "runtime/api/arguments.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <span>

namespace roundel::runtime::api {
namespace {

// More than any address space holds, and small enough that sizes can be added up safely.
constexpr uint64_t kMostBytes = uint64_t{1} << 56;

void read_name(const char* name, Description& description) {
  const size_t length = name == nullptr ? 0 : ::strnlen(name, ROUNDEL_MAX_NAME_BYTES + 1);
  if (length > ROUNDEL_MAX_NAME_BYTES) {
    refuse("the operation's name is longer than ", int{ROUNDEL_MAX_NAME_BYTES}, " bytes; shorten it");
  }
  description.name.clear();
  if (length != 0) description.name.append(name, length);
}

std::span<const int64_t> shape_of(const roundel_tensor& tensor, const char* role) {
  if (tensor.ndim < 0 || tensor.ndim > ROUNDEL_MAX_DIMENSIONS) {
    refuse("the ", role, " has ", tensor.ndim, " dimensions; use 0 to ", int{ROUNDEL_MAX_DIMENSIONS});
  }
  if (tensor.ndim > 0 && tensor.shape == nullptr)
    refuse("the ", role, " has dimensions, but its shape is NULL");
  return {tensor.shape, static_cast<size_t>(tensor.ndim)};
}

/// Checks all of a tensor, and returns its bytes.
size_t check_tensor(const roundel_tensor* given, const char* role) {
  const roundel_tensor& tensor = read_struct(given, required(given, role), "roundel_tensor");
  if (tensor.dtype < 0 || tensor.dtype >= collectives::kDataTypes) {
    refuse("the ", role, " has the unknown dtype ", tensor.dtype, "; use a constant such as ROUNDEL_FLOAT32");
  }
  if (tensor.device_type == ROUNDEL_CUDA) {
    throw Failure(
        Failure::Kind::kUnsupported,
        concat("the ", role, " is on a GPU, but this build runs on the CPU only; copy it to the CPU"));
  }
  if (tensor.device_type != ROUNDEL_CPU) {
    refuse("the ", role, " has the unknown device type ", tensor.device_type, "; use ROUNDEL_CPU");
  }
  const size_t element_size = collectives::size_of(static_cast<DataType>(tensor.dtype));
  uint64_t extent = element_size;  // With empty dimensions left out.
  bool empty = false;
  for (const int64_t length : shape_of(tensor, role)) {
    if (length < 0) refuse("the ", role, " has a dimension of ", length, "; lengths cannot be negative");
    empty = empty || length == 0;
    if (length != 0 && (__builtin_mul_overflow(extent, length, &extent) || extent > kMostBytes)) {
      refuse("the shape of the ", role, " is too large for any memory");
    }
  }
  if (empty) return 0;
  if (tensor.data == nullptr) refuse("the ", role, " has elements, but its data is NULL");
  if ((reinterpret_cast<uintptr_t>(tensor.data) & (element_size - 1)) != 0) {
    refuse("the data of the ", role, " must be aligned to its elements' ", element_size, " bytes");
  }
  return extent;
}

void read_type(const roundel_tensor& tensor, TensorType& type) {
  type.element = static_cast<DataType>(tensor.dtype);
  type.shape.resize(tensor.ndim);
  for (int axis = 0; axis < tensor.ndim; ++axis) type.shape[axis] = tensor.shape[axis];
}

void check_reducible(const Terms& terms, DataType element) {
  if (element != DataType::kBool) return;
  if (terms.op == ReduceOp::kAverage || terms.prescale != 1 || terms.postscale != 1) {
    refuse("bool cannot be averaged or scaled; use ROUNDEL_MAX for 'any' or ROUNDEL_MIN for 'all'");
  }
}

}  // namespace

void refuse_struct_size(const char* name, size_t size, size_t known_size) {
  if (size > known_size && size < 4096) {
    throw Failure(Failure::Kind::kUnsupported, concat("this program's ", name,
                                                      " is from a later release than "
                                                      "libroundel ",
                                                      roundel_version(), "; update the library"));
  }
  refuse("the struct_size of a ", name, " is ", size, "; start the struct from its ROUNDEL_*_INIT value");
}

int read_options(Kind kind, const roundel_options* options, Operation& operation) {
  static constexpr roundel_options kDefaults = ROUNDEL_OPTIONS_INIT;
  const roundel_options& given = read_struct(options, kDefaults, "roundel_options");
  read_name(given.name, operation.description);
  operation.description.terms = {.kind = kind};
  return given.process_set;
}

int read_options(Kind kind, const roundel_reduce_options* options, Operation& operation) {
  static constexpr roundel_reduce_options kDefaults = ROUNDEL_REDUCE_OPTIONS_INIT;
  const roundel_reduce_options& given = read_struct(options, kDefaults, "roundel_reduce_options");
  if (given.op < 0 || given.op >= kReduceOps) {
    refuse("unknown reduce op ", given.op, "; use a constant such as ROUNDEL_SUM");
  }
  if (given.op == ROUNDEL_ADASUM) throw Failure(Failure::Kind::kUnsupported, "this release has no Adasum");
  if (!std::isfinite(given.prescale) || !std::isfinite(given.postscale)) {
    refuse("prescale is ", given.prescale, " and postscale is ", given.postscale, "; both must be finite");
  }
  read_name(given.name, operation.description);
  // Adding zero makes -0 into 0, so that equal factors have equal bytes.
  operation.description.terms = {.prescale = given.prescale + 0.0,
                                 .postscale = given.postscale + 0.0,
                                 .kind = kind,
                                 .op = static_cast<ReduceOp>(given.op)};
  return given.process_set;
}

void read_tensor_pair(const roundel_tensor* input, const roundel_tensor* output, Operation& operation) {
  const size_t bytes = check_tensor(input, "input");
  if (output != input) check_tensor(output, "output");
  operation.description.tensors.resize(1);
  TensorType& type = operation.description.tensors[0];
  read_type(*input, type);
  if (output->dtype != input->dtype || !std::equal(type.shape.begin(), type.shape.end(), output->shape,
                                                   output->shape + output->ndim, std::equal_to<>())) {
    TensorType other;
    read_type(*output, other);
    refuse("the input is ", name_of(type.element), ' ', type.shape_text(), " but the output is ",
           name_of(other.element), ' ', other.shape_text(), "; give both the same type and shape");
  }
  const auto from = reinterpret_cast<uintptr_t>(input->data);
  const auto to = reinterpret_cast<uintptr_t>(output->data);
  if (from != to && std::max(from, to) - std::min(from, to) < bytes) {
    refuse("the input and the output overlap in part; use the same memory for both, or separate memory");
  }
  check_reducible(operation.description.terms, type.element);
  operation.buffers.assign(
      1, {static_cast<const std::byte*>(input->data), static_cast<std::byte*>(output->data)});
}

void clear_tensors(Operation& operation) {
  operation.description.tensors.clear();
  operation.buffers.clear();
}

}  // namespace roundel::runtime::api
