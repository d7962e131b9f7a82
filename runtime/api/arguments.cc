#include "runtime/api/arguments.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <span>
#include <utility>

#include "common/ranks.h"
#include "runtime/engine/execution/reductions.h"

namespace roundel::runtime::api {
namespace {

// More than any address space holds, and small enough that sizes can be added up safely.
constexpr uint64_t kMostBytes = uint64_t{1} << 56;
constexpr size_t kMostTensors = size_t{1} << 20;

void read_name(const char* name, Description& description) {
  const size_t length = name == nullptr ? 0 : ::strnlen(name, ROUNDEL_MAX_NAME_BYTES + 1);
  if (length > ROUNDEL_MAX_NAME_BYTES) {
    refuse("the operation's name is longer than ", int{ROUNDEL_MAX_NAME_BYTES}, " bytes; shorten it");
  }
  description.name.clear();
  description.number = 0;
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
size_t check_tensor(const roundel_tensor* given, const char* role, bool is_only_copied = false) {
  const roundel_tensor& tensor = read_struct(given, required(given, role), "roundel_tensor");
  if (tensor.dtype < 0 || tensor.dtype >= collectives::kDataTypes) {
    refuse("the ", role, " has the unknown dtype ", tensor.dtype, "; use a constant such as ROUNDEL_FLOAT32");
  }
  if (tensor.device_type != ROUNDEL_CPU && tensor.device_type != ROUNDEL_CUDA) {
    refuse("the ", role, " has the unknown device type ", tensor.device_type,
           "; use ROUNDEL_CPU or ROUNDEL_CUDA");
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
  if (is_only_copied && tensor.device_type == ROUNDEL_CPU) return extent;
  const size_t alignment =
      collectives::size_of(collectives::component_type(static_cast<DataType>(tensor.dtype)));
  if ((reinterpret_cast<uintptr_t>(tensor.data) & (alignment - 1)) != 0) {
    refuse("the data of the ", role, " must be aligned to its elements' ", alignment, " bytes");
  }
  return extent;
}

void read_type(const roundel_tensor& tensor, TensorType& type) {
  type.element = static_cast<DataType>(tensor.dtype);
  type.on_gpu = tensor.device_type == ROUNDEL_CUDA;
  type.shape.resize(tensor.ndim);
  for (int axis = 0; axis < tensor.ndim; ++axis) type.shape[axis] = tensor.shape[axis];
}

void note_gpu_tensor(const roundel_tensor& tensor, GpuPart& gpu) {
  if (tensor.device_index < 0)
    refuse("a GPU tensor has the device_index ", tensor.device_index, "; GPUs count from 0");
  if (gpu.index != GpuPart::kNone && gpu.index != tensor.device_index) {
    refuse("the operation has tensors on GPUs ", gpu.index, " and ", tensor.device_index,
           "; keep a worker's tensors on one GPU");
  }
  gpu.index = tensor.device_index;
  if (std::count(gpu.streams.begin(), gpu.streams.end(), tensor.stream) == 0)
    gpu.streams.push_back(tensor.stream);
}

void check_reducible(const Terms& terms, const TensorType& type) {
  if (type.element >= DataType::kFloat8E4m3)
    refuse(name_of(type.element), " is too narrow to be reduced; convert it to bfloat16");
  if (type.element > DataType::kBool && terms.op != ReduceOp::kSum && terms.op != ReduceOp::kAverage)
    refuse("complex numbers have a sum and an average, but no ", name_of(terms.op));
  if (terms.op >= ReduceOp::kBitAnd) {
    if (collectives::is_floating(type.element))
      refuse(name_of(terms.op), " needs integers or bool, not ", name_of(type.element));
    if (terms.prescale != 1 || terms.postscale != 1) refuse(name_of(terms.op), " takes no scale factors");
  }
  if (terms.op == ReduceOp::kAdasum && type.on_gpu) {
    throw Failure(Failure::Kind::kUnsupported,
                  "Adasum cannot reduce a tensor on a GPU; copy it to the CPU, or use ROUNDEL_AVERAGE");
  }
  if (terms.op == ReduceOp::kAdasum && !collectives::is_floating(type.element)) {
    refuse("Adasum needs floating-point tensors, not ", name_of(type.element));
  }
  if (type.element == DataType::kBool &&
      (terms.op == ReduceOp::kAverage || terms.prescale != 1 || terms.postscale != 1)) {
    refuse("bool cannot be averaged or scaled; use ROUNDEL_MAX for 'any' or ROUNDEL_MIN for 'all'");
  }
  if (terms.kind == Kind::kReducescatter && type.shape.empty()) {
    refuse("a scalar has no rows to scatter; give it the shape [1], or use allreduce");
  }
}

/// `rows` replaces the first length of `type`.
void check_output_type(const roundel_tensor& output, const TensorType& type, int64_t rows) {
  bool same = output.dtype == static_cast<int>(type.element) && output.ndim == std::ssize(type.shape);
  for (int axis = 0; same && axis < output.ndim; ++axis)
    same = output.shape[axis] == (axis == 0 ? rows : type.shape[axis]);
  if (same) return;
  TensorType given;
  read_type(output, given);
  TensorType wanted = type;
  if (!wanted.shape.empty()) wanted.shape[0] = rows;
  refuse("the output is ", name_of(given.element), ' ', given.shape_text(),
         ", but for this input it must be ", name_of(wanted.element), ' ', wanted.shape_text());
}

/// For the second tensor of an operation, whose first has this type.
void note_device(const roundel_tensor& tensor, const TensorType& type, Operation& operation) {
  if ((tensor.device_type == ROUNDEL_CUDA) != type.on_gpu)
    refuse("one of the input and the output is on a GPU, and the other is not; put both on one device");
  if (type.on_gpu) note_gpu_tensor(tensor, operation.gpu);
}

/// `part` may lie in `whole` only at this offset.
void check_apart(std::span<const std::byte> whole, std::span<const std::byte> part,
                 std::optional<size_t> offset) {
  const auto first = reinterpret_cast<uintptr_t>(whole.data());
  const auto second = reinterpret_cast<uintptr_t>(part.data());
  if (whole.empty() || part.empty() || second + part.size() <= first || first + whole.size() <= second)
    return;
  if (offset && second == first + *offset) return;
  const char* in_place = whole.size() == part.size() ? ", or the very same" : ", or this rank's own block";
  refuse("the input and the output overlap; use separate memory", offset ? in_place : "");
}

void assign_splits(std::vector<int64_t>& splits, const int64_t* given, int members, int64_t rows,
                   const char* role) {
  if (given == nullptr) {
    if (rows % members != 0) refuse(rows, " rows do not divide into ", members, " equal parts; pass splits");
    return splits.assign(members, rows / members);
  }
  splits.assign(given, given + members);
  for (int64_t left = rows; const int64_t split : splits) {
    if (split < 0) refuse("a split is ", split, "; none can be negative");
    if (split > left) refuse("the splits add up to more than the ", role, "'s ", rows, " rows");
    left -= split;
  }
}

std::byte* call_allocator(decltype(roundel_allocator::allocate) allocate, void* user,
                          const Operation& operation, size_t index, const TensorType& type) {
  roundel_tensor wanted = tensor_of(type);
  if (type.on_gpu) {
    wanted.device_index = operation.gpu.index;
    wanted.stream = operation.buffers[index].stream;
  }
  void* memory = allocate(user, index, &wanted, type.bytes());
  if (memory == nullptr && type.bytes() != 0) {
    throw Failure(Failure::Kind::kSystem, "its allocator had no memory for an output of ",
                  name_of(type.element), ' ', type.shape_text());
  }
  return static_cast<std::byte*>(memory);
}

}  // namespace

void refuse_struct_size(const char* name, size_t size, size_t known_size) {
  if (size > known_size && size < 4096) {
    throw Failure(Failure::Kind::kUnsupported, "this program's ", name,
                  " is from a later release than "
                  "libroundel ",
                  roundel_version(), "; update the library");
  }
  refuse("the struct_size of a ", name, " is ", size, "; start the struct from its ROUNDEL_*_INIT value");
}

Completion read_completion(roundel_completion given) {
  if (given < 0 || given > ROUNDEL_COMPLETE_ON_STREAM)
    refuse("unknown completion ", given, "; use a constant such as ROUNDEL_COMPLETE_AT_LAUNCH");
  return static_cast<Completion>(given);
}

std::chrono::milliseconds read_timeout(int64_t given) {
  if (given < 0) refuse("the timeout is ", given, " ms; use 0 for none");
  // Longer times would overflow the clock.
  return std::min<std::chrono::milliseconds>(std::chrono::milliseconds(given), std::chrono::years(100));
}

int read_options(Kind kind, const roundel_options* options, Operation& operation) {
  roundel_options defaults = ROUNDEL_OPTIONS_INIT;
  const auto& given = read_grown(
      options, defaults, {offsetof(roundel_options, completion), offsetof(roundel_options, timeout_ms)},
      "roundel_options");
  operation.timeout = read_timeout(given.timeout_ms);
  operation.completion = read_completion(given.completion);
  read_name(given.name, operation.description);
  operation.description.terms = {.kind = kind};
  return given.process_set;
}

int read_options(Kind kind, const roundel_reduce_options* options, Operation& operation) {
  roundel_reduce_options defaults = ROUNDEL_REDUCE_OPTIONS_INIT;
  const auto& given =
      read_grown(options, defaults,
                 {offsetof(roundel_reduce_options, alone), offsetof(roundel_reduce_options, completion),
                  offsetof(roundel_reduce_options, timeout_ms)},
                 "roundel_reduce_options");
  operation.timeout = read_timeout(given.timeout_ms);
  operation.completion = read_completion(given.completion);
  if (given.op < 0 || given.op >= kReduceOps) {
    refuse("unknown reduce op ", given.op, "; use a constant such as ROUNDEL_SUM");
  }
  if (given.op == ROUNDEL_ADASUM && kind != Kind::kAllreduce) refuse("only allreduce has Adasum");
  if (!std::isfinite(given.prescale) || !std::isfinite(given.postscale)) {
    refuse("prescale is ", given.prescale, " and postscale is ", given.postscale, "; both must be finite");
  }
  read_name(given.name, operation.description);
  // Adding zero makes -0 into 0, so that equal factors have equal bytes.
  operation.description.terms = {.prescale = given.prescale + 0.0,
                                 .postscale = given.postscale + 0.0,
                                 .kind = kind,
                                 .op = static_cast<ReduceOp>(given.op),
                                 .alone = given.alone != 0};
  return given.process_set;
}

void read_inputs(const roundel_tensor* inputs, size_t count, Operation& operation) {
  if (count > kMostTensors)
    refuse("a group has ", count, " tensors; split it into groups of at most ", kMostTensors);
  Description& description = operation.description;
  description.tensors.resize(count);
  operation.buffers.resize(count);
  operation.gpu.clear();
  for (size_t i = 0; i < count; ++i) {
    check_tensor(inputs + i, "input");
    TensorType& type = description.tensors[i];
    read_type(inputs[i], type);
    if (reduces(operation.kind())) check_reducible(description.terms, type);
    operation.buffers[i] = {.input = static_cast<const std::byte*>(inputs[i].data),
                            .stream = inputs[i].stream};
    if (type.on_gpu) note_gpu_tensor(inputs[i], operation.gpu);
    if (leaves_rows_open(operation.kind()) && !type.shape.empty()) {
      operation.buffers[i].rows = std::exchange(type.shape[0], TensorType::kOpen);
    }
  }
}

void read_outputs(const roundel_tensor* outputs, int members, int position, Operation& operation) {
  const bool scatters = operation.kind() == Kind::kReducescatter;
  for (size_t i = 0; i < operation.buffers.size(); ++i) {
    const size_t bytes = check_tensor(outputs + i, "output");
    const TensorType& type = operation.description.tensors[i];
    const size_t rows = type.shape.empty() ? 0 : type.shape[0];
    const auto share = scatters ? scattered_rows(rows, members, position) : collectives::Slice{0, rows};
    check_output_type(outputs[i], type, static_cast<int64_t>(share.count));
    note_device(outputs[i], type, operation);

    Buffers& buffers = operation.buffers[i];
    buffers.output = bytes == 0 ? nullptr : static_cast<std::byte*>(outputs[i].data);
    check_apart({buffers.input, type.bytes()}, {buffers.output, bytes},
                scatters ? share.first * type.row_bytes() : 0);
  }
}

std::byte* read_whole(const roundel_tensor* whole, int members, int position, Operation& operation) {
  const char* role = operation.kind() == Kind::kScatter ? "input" : "output";
  const TensorType given = read_checked_type(whole, role);
  const TensorType& block = operation.description.tensors[0];
  if (given.element != block.element || given.count() != block.count() * members) {
    refuse("the ", role, " is ", name_of(given.element), ' ', given.shape_text(), ", but for ", members,
           " blocks of ", name_of(block.element), ' ', block.shape_text(), " it must have ",
           block.count() * members, " elements of that type");
  }
  note_device(*whole, block, operation);
  auto* memory = static_cast<std::byte*>(whole->data);
  check_apart({memory, given.bytes()}, {operation.buffers[0].input, block.bytes()}, position * block.bytes());
  return given.count() == 0 ? nullptr : memory;
}

void read_exchange(const int64_t* send_splits, const roundel_tensor* output, const int64_t* receive_splits,
                   int members, Operation& operation) {
  const TensorType& type = operation.description.tensors[0];
  if (type.shape.empty()) refuse("a scalar has no rows to send; give it at least one dimension");
  const size_t bytes = check_tensor(output, "output");
  const int64_t rows = output->ndim == 0 ? 0 : output->shape[0];
  check_output_type(*output, type, rows);
  note_device(*output, type, operation);
  Buffers& buffers = operation.buffers[0];
  buffers.output = bytes == 0 ? nullptr : static_cast<std::byte*>(output->data);
  check_apart({buffers.input, buffers.rows * type.row_bytes()}, {buffers.output, bytes}, std::nullopt);
  assign_splits(operation.splits, send_splits, members, buffers.rows, "input");
  assign_splits(operation.expected_splits, receive_splits, members, rows, "output");
}

void read_allocator(const roundel_allocator* allocator, Operation& operation) {
  const roundel_allocator& given = read_struct(allocator, required(allocator, "output"), "roundel_allocator");
  if (given.allocate == nullptr) refuse("the allocator's 'allocate' must not be NULL");
  operation.allocate = [allocate = given.allocate, user = given.user](const Operation& self, size_t index,
                                                                      const TensorType& type) {
    return call_allocator(allocate, user, self, index, type);
  };
}

void read_splits(const roundel_splits* splits, int members, Operation& operation) {
  static constexpr roundel_splits kDefaults = ROUNDEL_SPLITS_INIT;
  const roundel_splits& given = read_struct(splits, kDefaults, "roundel_splits");
  if (operation.description.has_scalar())
    refuse("a scalar has no rows to send; give it at least one dimension");
  if ((given.send != nullptr || given.received != nullptr) && given.count != static_cast<size_t>(members)) {
    refuse("there are ", given.count, " splits; give one for each of the ", members, " ranks");
  }
  operation.received_splits = given.received;
  assign_splits(operation.splits, given.send, members, operation.buffers[0].rows, "input");
}

void require_member(const collectives::Layout& layout, int rank, const char* role, Kind kind) {
  if (layout.member_of(rank) < 0)
    refuse("the ", role, " is rank ", rank, ", but this ", name_of(kind), " is among ",
           list_ranks(layout.ranks()));
}

bool read_root(const collectives::Layout& layout, int root, Operation& operation) {
  require_member(layout, root, "root", operation.kind());
  operation.description.terms.root = root;
  return root == layout.rank(layout.me());
}

TensorType read_checked_type(const roundel_tensor* tensor, const char* role, bool is_only_copied) {
  check_tensor(tensor, role, is_only_copied);
  TensorType type;
  read_type(*tensor, type);
  return type;
}

roundel_tensor tensor_of(const TensorType& type) {
  roundel_tensor tensor = ROUNDEL_TENSOR_INIT;
  tensor.shape = type.shape.data();
  tensor.ndim = static_cast<int32_t>(type.shape.size());
  tensor.dtype = static_cast<roundel_dtype>(type.element);
  tensor.device_type = type.on_gpu ? ROUNDEL_CUDA : ROUNDEL_CPU;
  return tensor;
}

std::vector<int> read_ranks(const int32_t* ranks, size_t count) {
  if (count == 0) return {};
  return {&required(ranks, "ranks"), ranks + count};
}

}  // namespace roundel::runtime::api
