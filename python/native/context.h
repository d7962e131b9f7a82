#pragma once

#include <nanobind/nanobind.h>
#include <roundel/elastic.h>

#include <cstdint>
#include <vector>

#include "interrupts.h"

// Everything here is called with the interpreter's lock, and lets go of it while the library may wait.

namespace roundel::python {

namespace nb = nanobind;

/// Raises the exception that roundel.common.exceptions has for the status, unless a signal's handler raises
/// first.
void check(roundel_status status);

/// Never returns to a daemon thread after Context::shut_down_at_exit(): the interpreter may be gone. Call it
/// without the interpreter's lock.
void stay_if_leaving();

/// Runs a call of the library that may wait for other ranks.
template <class Call>
void wait_in(roundel_context* context, Call call) {
  roundel_status status = ROUNDEL_OK;
  {
    const Interruptible interruptible(context);
    const nb::gil_scoped_release unlocked;
    status = call();
    stay_if_leaving();
  }
  check(status);
}

/// Tensors as the C API takes them, from a sequence of (address, shape, dtype, GPU or -1, stream).
class Tensors {
 public:
  explicit Tensors(nb::handle views);

  [[nodiscard]] const roundel_tensor* data() const { return tensors_.data(); }
  [[nodiscard]] size_t size() const { return tensors_.size(); }

 private:
  std::vector<roundel_tensor> tensors_;
  std::vector<int64_t> shapes_;
};

[[nodiscard]] nb::list shape_of(const roundel_tensor& tensor);

/// This process's place in the job, from init until shutdown.
class Context {
 public:
  /// A call under way, which a shutdown waits for.
  class Use {
   public:
    explicit Use(Context& context);
    Use(const Use&) = delete;
    Use& operator=(const Use&) = delete;
    ~Use() { --context_.uses_; }

    [[nodiscard]] roundel_context* get() const { return handle_; }

   private:
    Context& context_;
    roundel_context* handle_;
  };

  explicit Context(const std::vector<std::vector<int32_t>>& process_sets);
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;

  /// Fails what other threads are waiting for. The context's state must have been closed.
  void shutdown();

  /// Begins to destroy a group, and keeps the request.
  void destroy_group(int32_t group);
  /// In place of shutdown(), while the interpreter ends. If the process then exits with 0, it lingers first.
  void shut_down_at_exit();
  /// Any thread.
  [[nodiscard]] static bool is_leaving();

  /// Null after the shutdown.
  [[nodiscard]] roundel_context* get() const { return handle_; }

 private:
  roundel_context* handle_ = nullptr;
  int uses_ = 0;
  std::vector<roundel_request*> destructions_;
};

/// Under a launcher, lets it show this process's stacks.
void provide_stacks();

// Each adds its part to the module.
void bind_operations(nb::module_& module, nb::class_<Context>& context);
void bind_groups(nb::module_& module);
void bind_state(nb::module_& module);

}  // namespace roundel::python
