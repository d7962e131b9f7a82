#pragma once

#include <unistd.h>

#include <memory>
#include <optional>
#include <tuple>
#include <utility>

#include "context.h"

namespace roundel::python {

/// An operation, and all that it uses until it has finished.
class Request {
 public:
  Request(Context& context, nb::object kept)
      : context_(context), owner_(nb::find(context)), kept_(std::move(kept)) {}
  Request(const Request&) = delete;
  Request& operator=(const Request&) = delete;
  ~Request() {
    if (handle_ == nullptr) return;
    if (Context::is_leaving()) {
      // The library uses both until the process ends.
      kept_.release();
      std::ignore = results.release();
      return;
    }
    const nb::gil_scoped_release unlocked;
    roundel_request_free(handle_);
  }

  /// Runs `blocking` to its end, or else has `asynchronous` start.
  template <class Blocking, class Asynchronous, class... Arguments>
  void submit(bool blocks, Blocking blocking, Asynchronous asynchronous, Arguments... arguments) {
    const Context::Use use(context_);
    if (blocks) return await(use.get(), [&] { return blocking(use.get(), arguments...); });
    // A newcomer's first operation waits for its admission.
    wait_in(nullptr, [&] { return asynchronous(use.get(), arguments..., &handle_); });
  }

  [[nodiscard]] bool poll() const {
    const nb::gil_scoped_release unlocked;  // The library's thread may be waiting for it, in allocate().
    return handle_ == nullptr || roundel_wait(handle_, 0) != ROUNDEL_PENDING;
  }

  /// `stream` is that of the caller, if the operation has GPU tensors.
  void wait(std::optional<uintptr_t> stream) {
    if (handle_ == nullptr) return;
    std::optional<Context::Use> use;
    if (context_.get() != nullptr) use.emplace(context_);
    await(context_.get(), [&] { return roundel_wait(handle_, -1); });
    // This no longer blocks, and the interpreter's lock keeps out another thread that waits for the request.
    if (stream) check(roundel_wait_on_stream(handle_, reinterpret_cast<void*>(*stream)));
  }

  /// Returns whether it has finished, and leaves any error to wait().
  [[nodiscard]] bool wait_for(int64_t milliseconds) {
    bool has_finished = true;
    if (handle_ == nullptr) return has_finished;
    std::optional<Context::Use> use;
    if (context_.get() != nullptr) use.emplace(context_);
    wait_in(context_.get(), [&] {
      has_finished = roundel_wait(handle_, milliseconds) != ROUNDEL_PENDING;
      return ROUNDEL_OK;
    });
    return has_finished;
  }

  /// Has `token` written to a pipe when it has finished. So the library never waits for the interpreter.
  void notify(int pipe, uint32_t token) {
    const auto write = [](void* user, roundel_status /*status*/, const char* /*error*/) {
      const auto both = reinterpret_cast<uintptr_t>(user);
      const auto value = static_cast<uint32_t>(both);
      while (::write(static_cast<int>(both >> 32), &value, sizeof value) < 0 && errno == EINTR) {
      }
    };
    void* both = reinterpret_cast<void*>(static_cast<uintptr_t>(pipe) << 32 | token);
    wait_in(nullptr, [&] { return roundel_on_completion(handle_, write, both); });
  }

  /// `kept` is then a function that takes an output's index and shape, and gives its address.
  [[nodiscard]] roundel_allocator allocator() { return {sizeof(roundel_allocator), allocate, this}; }

  /// What the library writes, apart from the tensors.
  struct Results {
    std::vector<int64_t> received_splits;
    int32_t source = -1;
  };
  std::unique_ptr<Results> results = std::make_unique<Results>();

 private:
  /// An exception of the allocator's, such as the framework's for a full GPU, says more than the abort does.
  template <class Call>
  void await(roundel_context* context, Call call) {
    try {
      wait_in(context, call);
    } catch (const nb::python_error&) {
      if (allocation_error_) std::rethrow_exception(std::exchange(allocation_error_, nullptr));
      throw;
    }
  }

  static void* allocate(void* self, size_t index, const roundel_tensor* wanted, size_t /*bytes*/) {
    if (Context::is_leaving()) return nullptr;
    const nb::gil_scoped_acquire locked;
    const nb::object& function = static_cast<Request*>(self)->kept_;
    try {
      return reinterpret_cast<void*>(nb::cast<uintptr_t>(function(index, shape_of(*wanted))));
    } catch (const nb::python_error&) {
      static_cast<Request*>(self)->allocation_error_ = std::current_exception();
      return nullptr;
    }
  }

  Context& context_;
  nb::object owner_;
  nb::object kept_;
  roundel_request* handle_ = nullptr;
  std::exception_ptr allocation_error_;
};

using Started = std::unique_ptr<Request>;

}  // namespace roundel::python
