// The collective operations. `kept` is whatever must live until one has finished.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "context.h"

namespace roundel::python {
namespace {

/// An operation, and all that it uses until it has finished.
class Request {
 public:
  Request(Context& context, nb::object kept)
      : context_(context), owner_(nb::find(context)), kept_(std::move(kept)) {}
  Request(const Request&) = delete;
  Request& operator=(const Request&) = delete;
  ~Request() {
    if (handle_ == nullptr) return;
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
    await(context_.get(), [&] {
      return stream ? roundel_wait_on_stream(handle_, reinterpret_cast<void*>(*stream))
                    : roundel_wait(handle_, -1);
    });
  }

  /// `kept` is then a function that takes an output's index and shape, and gives its address.
  [[nodiscard]] roundel_allocator allocator() { return {sizeof(roundel_allocator), allocate, this}; }

  std::vector<int64_t> received_splits;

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

roundel_options options_of(const std::string& name, int32_t process_set, int32_t completion) {
  return {sizeof(roundel_options), name.c_str(), process_set, 0, completion, 0};
}

Started reduce(Context& context, bool scatters, nb::handle inputs, nb::handle outputs, nb::object kept,
               const std::string& name, int32_t process_set, int32_t op, double prescale, double postscale,
               bool alone, int32_t completion, bool blocks) {
  const Tensors from(inputs);
  const std::optional<Tensors> apart =
      outputs.is(inputs) ? std::nullopt : std::make_optional<Tensors>(outputs);
  const Tensors& to = apart ? *apart : from;
  if (to.size() != from.size()) throw nb::value_error("there must be as many outputs as inputs");
  const roundel_reduce_options options{sizeof(roundel_reduce_options),
                                       name.c_str(),
                                       process_set,
                                       op,
                                       prescale,
                                       postscale,
                                       alone ? 1 : 0,
                                       0,
                                       completion,
                                       0};
  auto request = std::make_unique<Request>(context, std::move(kept));
  request->submit(blocks, scatters ? roundel_grouped_reducescatter : roundel_grouped_allreduce,
                  scatters ? roundel_grouped_reducescatter_async : roundel_grouped_allreduce_async,
                  from.data(), to.data(), from.size(), &options);
  return blocks ? nullptr : std::move(request);
}

Started allgather(Context& context, nb::handle inputs, nb::object allocate, const std::string& name,
                  int32_t process_set, int32_t completion, bool blocks) {
  const Tensors from(inputs);
  const roundel_options options = options_of(name, process_set, completion);
  auto request = std::make_unique<Request>(context, std::move(allocate));
  const roundel_allocator allocator = request->allocator();
  request->submit(blocks, roundel_grouped_allgather, roundel_grouped_allgather_async, from.data(),
                  from.size(), &allocator, &options);
  return request;
}

Started alltoall(Context& context, nb::handle input, const std::optional<std::vector<int64_t>>& send,
                 nb::object allocate, const std::string& name, int32_t process_set, int32_t completion,
                 bool blocks) {
  const Tensors from(nb::make_tuple(input));
  const roundel_options options = options_of(name, process_set, completion);
  auto request = std::make_unique<Request>(context, std::move(allocate));
  const roundel_allocator allocator = request->allocator();
  request->received_splits.resize(send ? send->size()
                                       : std::max(roundel_process_set_size(context.get(), process_set), 0));
  const roundel_splits splits{sizeof(roundel_splits), request->received_splits.size(),
                              send ? send->data() : nullptr, request->received_splits.data()};
  request->submit(blocks, roundel_alltoall, roundel_alltoall_async, from.data(), &splits, &allocator,
                  &options);
  return request;
}

Started broadcast(Context& context, nb::handle input, nb::handle output, nb::object kept, int32_t root,
                  const std::string& name, int32_t process_set, int32_t completion, bool blocks) {
  const Tensors both(nb::make_tuple(input, output));
  const roundel_options options = options_of(name, process_set, completion);
  auto request = std::make_unique<Request>(context, std::move(kept));
  request->submit(blocks, roundel_broadcast, roundel_broadcast_async, both.data(), both.data() + 1, root,
                  &options);
  return blocks ? nullptr : std::move(request);
}

void barrier(Context& context, int32_t process_set) {
  const Context::Use use(context);
  const roundel_options unnamed{sizeof(roundel_options), nullptr, process_set, 0, 0, 0};
  wait_in(use.get(), [&] { return roundel_barrier(use.get(), &unnamed); });
}

int32_t join(Context& context) {
  int32_t last = -1;
  const Context::Use use(context);
  wait_in(use.get(), [&] { return roundel_join(use.get(), nullptr, &last); });
  return last;
}

}  // namespace

void bind_operations(nb::module_& module, nb::class_<Context>& context) {
  nb::class_<Request>(module, "Request")
      .def("poll", &Request::poll)
      .def("wait", &Request::wait, nb::arg("stream").none())
      .def_ro("received_splits", &Request::received_splits);
  context.def("reduce", reduce)
      .def("allgather", allgather)
      .def("alltoall", alltoall, nb::arg("input"), nb::arg("send").none(), nb::arg("allocate"),
           nb::arg("name"), nb::arg("process_set"), nb::arg("completion"), nb::arg("blocks"))
      .def("broadcast", broadcast)
      .def("barrier", barrier)
      .def("join", join);
}

}  // namespace roundel::python
