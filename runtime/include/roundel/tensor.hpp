// Part of roundel.hpp: errors, and the memory that operations read and write.
#ifndef ROUNDEL_TENSOR_HPP_
#define ROUNDEL_TENSOR_HPP_

#include <roundel/roundel.h>

#include <complex>
#include <cstdint>
#include <memory>
#include <ranges>
#include <span>
#include <stdexcept>
#include <type_traits>
#include <utility>
#include <vector>

namespace roundel {

class Error : public std::runtime_error {
 public:
  Error(roundel_status status, const char* message) : std::runtime_error(message), status_(status) {}
  [[nodiscard]] roundel_status status() const noexcept { return status_; }

 private:
  roundel_status status_;
};

/// Throws Error unless the status is ROUNDEL_OK.
inline void check(roundel_status status) {
  if (status != ROUNDEL_OK) throw Error(status, roundel_last_error());
}

template <class T>
requires std::is_arithmetic_v<T> &&(sizeof(T) <= 8) constexpr roundel_dtype dtype_of() {
  constexpr bool kSigned = std::is_signed_v<T>;
  if (std::is_same_v<std::remove_cv_t<T>, bool>) return ROUNDEL_BOOL;
  if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? ROUNDEL_FLOAT32 : ROUNDEL_FLOAT64;
  switch (sizeof(T)) {
    case 1: return kSigned ? ROUNDEL_INT8 : ROUNDEL_UINT8;
    case 2: return kSigned ? ROUNDEL_INT16 : ROUNDEL_UINT16;
    case 4: return kSigned ? ROUNDEL_INT32 : ROUNDEL_UINT32;
    default: return kSigned ? ROUNDEL_INT64 : ROUNDEL_UINT64;
  }
}

template <class T>
requires std::is_same_v<std::remove_cv_t<T>, std::complex<float>> ||
    std::is_same_v<std::remove_cv_t<T>, std::complex<double>>
constexpr roundel_dtype dtype_of() { return sizeof(T) == 8 ? ROUNDEL_COMPLEX64 : ROUNDEL_COMPLEX128; }

/// A view of memory that the caller owns.
class Tensor {
 public:
  /// One dimension: a vector, array or span of numbers.
  template <class Range, class = std::enable_if_t<std::ranges::contiguous_range<Range> &&
                                                  std::ranges::borrowed_range<Range>>>
  Tensor(Range&& values)  // NOLINT(google-explicit-constructor)
      : Tensor(std::ranges::data(values), dtype_of<std::ranges::range_value_t<Range>>(), {}) {
    length_ = static_cast<int64_t>(std::ranges::size(values));
    writable_ = !std::is_const_v<std::remove_reference_t<std::ranges::range_reference_t<Range>>>;
    tensor_.ndim = 1;
  }

  /// Any type and shape. An empty shape is a scalar.
  Tensor(const void* data, roundel_dtype dtype, std::vector<int64_t> shape) : shape_(std::move(shape)) {
    tensor_.data = const_cast<void*>(data);
    tensor_.dtype = dtype;
    tensor_.ndim = static_cast<int32_t>(shape_.size());
  }

  template <class T>
  [[nodiscard]] static Tensor scalar(T& value) {
    return {&value, dtype_of<T>(), {}};
  }

  Tensor& on_device(roundel_device_type type, int32_t index, void* stream) {
    tensor_.device_type = type;
    tensor_.device_index = index;
    tensor_.stream = stream;
    return *this;
  }

  /// The C form, valid while this object lives.
  [[nodiscard]] roundel_tensor as_input() const {
    roundel_tensor tensor = tensor_;
    tensor.shape = shape_.empty() ? &length_ : shape_.data();
    return tensor;
  }

  [[nodiscard]] roundel_tensor as_output() const {
    if (!writable_) throw Error(ROUNDEL_INVALID_ARGUMENT, "the output is const; pass a writable tensor");
    return as_input();
  }

 private:
  roundel_tensor tensor_ = ROUNDEL_TENSOR_INIT;
  std::vector<int64_t> shape_;
  int64_t length_ = 0;  // The shape of a one-dimensional view, which thus needs no allocation.
  bool writable_ = true;
};

/// Where the output of an allgather or alltoall goes.
class Output {
 public:
  /// Resizes the vector, whose elements must be of the input's type or be bytes. For CPU tensors.
  template <class T>
  Output(std::vector<T>& values) : Output(&values, 1) {}  // NOLINT(google-explicit-constructor)

  /// For a group: one vector for each input.
  template <class T>
  Output(std::vector<std::vector<T>>& outputs)  // NOLINT(google-explicit-constructor)
      : Output(outputs.data(), outputs.size()) {}

  explicit Output(const roundel_allocator& allocator) : allocator_(allocator), count_(SIZE_MAX) {}

  [[nodiscard]] roundel_allocator c(size_t inputs) const {
    if (count_ < inputs)
      throw Error(ROUNDEL_INVALID_ARGUMENT, "there are too few outputs; pass one for each input");
    return allocator_;
  }

 private:
  template <class T>
  Output(std::vector<T>* first, size_t count)
      : allocator_{sizeof(roundel_allocator), resize<T>, first}, count_(count) {}

  template <class T>
  static void* resize(void* first, size_t index, const roundel_tensor* wanted, size_t bytes) {
    if (wanted->device_type != ROUNDEL_CPU) return nullptr;
    std::vector<T>& values = static_cast<std::vector<T>*>(first)[index];
    values.resize((bytes + sizeof(T) - 1) / sizeof(T));
    return values.data();
  }

  roundel_allocator allocator_;
  size_t count_;
};

/// Owns memory from roundel_alloc. It is a range, and so converts to a Tensor.
template <class T>
class SharedBuffer {
 public:
  SharedBuffer(roundel_context* context, size_t count) : size_(count) {
    void* memory = nullptr;
    check(roundel_alloc(context, count > SIZE_MAX / sizeof(T) ? SIZE_MAX : count * sizeof(T), &memory));
    memory_.reset(static_cast<T*>(memory));
  }

  [[nodiscard]] T* data() const { return memory_.get(); }
  [[nodiscard]] size_t size() const { return size_; }
  [[nodiscard]] T* begin() const { return data(); }
  [[nodiscard]] T* end() const { return data() + size_; }
  T& operator[](size_t index) const { return data()[index]; }

 private:
  struct Release {
    void operator()(T* memory) const { roundel_free(memory); }
  };

  std::unique_ptr<T, Release> memory_;
  size_t size_;
};

}  // namespace roundel

#endif  // ROUNDEL_TENSOR_HPP_
