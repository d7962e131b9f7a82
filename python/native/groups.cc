// A named group and its operations. Each takes a view of every tensor, and `kept`: whatever must live until
// it has finished. With None for that it blocks, and returns None.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include "request.h"

namespace roundel::python {
namespace {

/// A view, or None for a tensor that only a root has.
class Tensor {
 public:
  explicit Tensor(nb::handle view) : tensors_(view.is_none() ? nb::tuple() : nb::make_tuple(view)) {}
  [[nodiscard]] const roundel_tensor* get() const { return tensors_.size() == 0 ? nullptr : tensors_.data(); }

 private:
  Tensors tensors_;
};

class Group {
 public:
  Group(Context& context, const nb::bytes& name, const std::vector<int32_t>& ranks, bool ordered,
        int64_t timeout, bool reproducible)
      : timeout_ms(timeout), context_(context), size_(ranks.size()) {
    const Context::Use use(context);
    const roundel_group_options options{sizeof(options), ordered ? 1 : 0,      0,
                                        timeout,         reproducible ? 1 : 0, 0};
    const char* text = name.c_str();
    wait_in(use.get(),
            [&] { return roundel_group_create(use.get(), text, ranks.data(), ranks.size(), &options, &id); });
  }

  void destroy() {
    if (context_.get() != nullptr) context_.destroy_group(id);
  }

  template <auto Blocking, auto Asynchronous, class... Root>
  Started reduce(nb::handle input, nb::handle output, Root... root, int32_t op, double prescale,
                 nb::handle kept) {
    const roundel_reduce_options options{
        sizeof(options), nullptr, id, op, prescale, 1, 0, 0, ROUNDEL_COMPLETE_ON_STREAM, 0, timeout_ms};
    const Tensor from(input);
    if (output.is(input))
      return submit(kept, Blocking, Asynchronous, from.get(), from.get(), root..., &options);
    return submit(kept, Blocking, Asynchronous, from.get(), Tensor(output).get(), root..., &options);
  }

  template <auto Blocking, auto Asynchronous, class... Root>
  Started move(nb::handle input, nb::handle output, Root... root, nb::handle kept) {
    const roundel_options given = options();
    return submit(kept, Blocking, Asynchronous, Tensor(input).get(), Tensor(output).get(), root..., &given);
  }

  using Splits = std::optional<std::vector<int64_t>>;
  Started alltoall(nb::handle input, const Splits& send, nb::handle output, const Splits& receive,
                   nb::handle kept) {
    const roundel_options given = options();
    return submit(kept, roundel_alltoall_into, roundel_alltoall_into_async, Tensor(input).get(),
                  checked(send), Tensor(output).get(), checked(receive), &given);
  }

  Started barrier(std::optional<int64_t> timeout, nb::handle kept) {
    const roundel_options given = options(timeout);
    return submit(kept, roundel_barrier, roundel_barrier_async, &given);
  }

  Started send(nb::handle input, int32_t peer, int32_t tag, std::optional<int64_t> timeout, nb::handle kept) {
    const roundel_options given = options(timeout);
    return submit(kept, roundel_send, roundel_send_async, Tensor(input).get(), peer, tag, &given);
  }

  /// It always returns a request, for its `source`.
  Started recv(nb::handle output, int32_t peer, int32_t tag, std::optional<int64_t> timeout,
               nb::handle kept) {
    const roundel_options given = options(timeout);
    auto request = std::make_unique<Request>(context_, nb::borrow(kept));
    request->submit(kept.is_none(), roundel_recv, roundel_recv_async, Tensor(output).get(), peer, tag,
                    &request->results->source, &given);
    return request;
  }

  int32_t id = 0;
  int64_t timeout_ms;

 private:
  [[nodiscard]] roundel_options options(std::optional<int64_t> timeout = {}) const {
    return {sizeof(roundel_options),     nullptr, id, 0, ROUNDEL_COMPLETE_ON_STREAM, 0,
            timeout.value_or(timeout_ms)};
  }

  [[nodiscard]] const int64_t* checked(const Splits& splits) const {
    if (splits && splits->size() != size_) throw nb::value_error("give one split for each rank of the group");
    return splits ? splits->data() : nullptr;
  }

  template <class Blocking, class Asynchronous, class... Arguments>
  Started submit(nb::handle kept, Blocking blocking, Asynchronous asynchronous, Arguments... arguments) {
    if (kept.is_none()) {
      const Context::Use use(context_);
      wait_in(use.get(), [&] { return blocking(use.get(), arguments...); });
      return nullptr;
    }
    auto request = std::make_unique<Request>(context_, nb::borrow(kept));
    request->submit(false, blocking, asynchronous, arguments...);
    return request;
  }

  Context& context_;
  size_t size_;
};

}  // namespace

void bind_groups(nb::module_& module) {
  const auto given = nb::arg();
  const auto any = nb::arg().none();
  nb::class_<Group>(module, "Group")
      .def(nb::init<Context&, const nb::bytes&, const std::vector<int32_t>&, bool, int64_t, bool>(), given,
           given, given, given, given, nb::arg("reproducible") = false, nb::keep_alive<1, 2>())
      .def_ro("id", &Group::id)
      .def_rw("timeout_ms", &Group::timeout_ms)
      .def("destroy", &Group::destroy)
      .def("allreduce", &Group::reduce<roundel_allreduce, roundel_allreduce_async>, given, given, given,
           given, any)
      .def("reducescatter", &Group::reduce<roundel_reducescatter, roundel_reducescatter_async>, given, given,
           given, given, any)
      .def("reduce", &Group::reduce<roundel_reduce, roundel_reduce_async, int32_t>, given, any, given, given,
           given, any)
      .def("allgather", &Group::move<roundel_allgather_into, roundel_allgather_into_async>, given, given, any)
      .def("broadcast", &Group::move<roundel_broadcast, roundel_broadcast_async, int32_t>, given, given,
           given, any)
      .def("gather", &Group::move<roundel_gather, roundel_gather_async, int32_t>, given, any, given, any)
      .def("scatter", &Group::move<roundel_scatter, roundel_scatter_async, int32_t>, any, given, given, any)
      .def("alltoall", &Group::alltoall, given, any, given, any, any)
      .def("barrier", &Group::barrier, any, any)
      .def("send", &Group::send, given, given, given, any, any)
      .def("recv", &Group::recv, given, given, given, any, any);
}

}  // namespace roundel::python
