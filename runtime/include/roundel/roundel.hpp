// Roundel for C++20: ownership and exceptions over the C API. roundel.h documents what each call means.
#ifndef ROUNDEL_ROUNDEL_HPP_
#define ROUNDEL_ROUNDEL_HPP_

#include <roundel/roundel.h>

#include <chrono>
#include <cstdint>
#include <exception>
#include <memory>
#include <ranges>
#include <stdexcept>
#include <string>
#include <string_view>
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

struct Options {
  std::string name{};
  int32_t process_set = 0;

  [[nodiscard]] roundel_options c() const { return {sizeof(roundel_options), name.c_str(), process_set, 0}; }
};

struct ReduceOptions {
  std::string name{};
  roundel_reduce_op op = ROUNDEL_AVERAGE;
  double prescale = 1.0;
  double postscale = 1.0;
  int32_t process_set = 0;

  [[nodiscard]] roundel_reduce_options c() const {
    return {sizeof(roundel_reduce_options), name.c_str(), process_set, op, prescale, postscale};
  }
};

/// An operation under way. Its tensors must outlive it.
///
/// The destructor waits. If an exception unwinds through an unfinished request, peers may never submit their
/// half, so the job is aborted first.
class [[nodiscard]] Request {
 public:
  Request(std::weak_ptr<roundel_context> context, roundel_request* request)
      : request_(request, Release{std::move(context)}) {}

  void wait() { check(roundel_wait(request_.get(), -1)); }

  /// Whether the operation has finished. Throws if it failed.
  [[nodiscard]] bool wait_for(std::chrono::milliseconds timeout) {
    const roundel_status status = roundel_wait(request_.get(), timeout.count() < 0 ? 0 : timeout.count());
    if (status == ROUNDEL_PENDING) return false;
    check(status);
    return true;
  }

  [[nodiscard]] roundel_request* get() const { return request_.get(); }

 private:
  struct Release {
    std::weak_ptr<roundel_context> context;
    int exceptions = std::uncaught_exceptions();

    void operator()(roundel_request* request) const {
      if (std::uncaught_exceptions() > exceptions && roundel_wait(request, 0) == ROUNDEL_PENDING) {
        roundel_abort(context.lock().get(), "an exception was thrown while an operation was under way");
      }
      roundel_request_free(request);
    }
  };

  std::unique_ptr<roundel_request, Release> request_;
};

/// Joins the job on construction and leaves it on destruction.
class Context {
 public:
  explicit Context(const roundel_init_options& options = ROUNDEL_INIT_OPTIONS_INIT) {
    roundel_context* context = nullptr;
    check(roundel_init(&options, &context));
    context_.reset(context, roundel_shutdown);
  }
  Context(Context&&) noexcept = default;
  Context& operator=(Context&&) noexcept = default;
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context() = default;

  [[nodiscard]] roundel_context* get() const { return context_.get(); }

  [[nodiscard]] int rank() const { return roundel_rank(get()); }
  [[nodiscard]] int size() const { return roundel_size(get()); }
  [[nodiscard]] int local_rank() const { return roundel_local_rank(get()); }
  [[nodiscard]] int local_size() const { return roundel_local_size(get()); }
  [[nodiscard]] int cross_rank() const { return roundel_cross_rank(get()); }
  [[nodiscard]] int cross_size() const { return roundel_cross_size(get()); }

  void abort(const std::string& reason) const { roundel_abort(get(), reason.c_str()); }

  void allreduce(const Tensor& input, const Tensor& output, const ReduceOptions& options = {}) const {
    check(roundel_allreduce(get(), ref(input.as_input()), ref(output.as_output()), ref(options.c())));
  }
  Request allreduce_async(const Tensor& input, const Tensor& output,
                          const ReduceOptions& options = {}) const {
    return start(roundel_allreduce_async, ref(input.as_input()), ref(output.as_output()), ref(options.c()));
  }

  /// In place: the root's values replace everyone else's.
  void broadcast(const Tensor& tensor, int root_rank, const Options& options = {}) const {
    const roundel_tensor both = tensor.as_output();
    check(roundel_broadcast(get(), &both, &both, root_rank, ref(options.c())));
  }
  Request broadcast_async(const Tensor& tensor, int root_rank, const Options& options = {}) const {
    const roundel_tensor both = tensor.as_output();
    return start(roundel_broadcast_async, &both, &both, root_rank, ref(options.c()));
  }

  void barrier(const Options& options = {}) const { check(roundel_barrier(get(), ref(options.c()))); }
  Request barrier_async(const Options& options = {}) const {
    return start(roundel_barrier_async, ref(options.c()));
  }

  void publish_id(const std::string& key, std::string_view value) const {
    check(roundel_id_publish(get(), key.c_str(), value.data(), value.size()));
  }
  [[nodiscard]] std::string fetch_id(const std::string& key) const {
    std::string value(ROUNDEL_MAX_ID_BYTES, '\0');
    size_t bytes = value.size();
    check(roundel_id_fetch(get(), key.c_str(), value.data(), &bytes));
    value.resize(bytes);
    return value;
  }

 private:
  // The address of a temporary, which lives until the end of the call that it is an argument of.
  template <class T>
  static const T* ref(const T& value) {
    return &value;
  }

  template <class Function, class... Arguments>
  Request start(Function function, Arguments... arguments) const {
    roundel_request* request = nullptr;
    check(function(get(), arguments..., &request));
    return {context_, request};
  }

  std::shared_ptr<roundel_context> context_;
};

}  // namespace roundel

#endif  // ROUNDEL_ROUNDEL_HPP_
