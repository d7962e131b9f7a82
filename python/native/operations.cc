// The collective operations. `kept` is whatever must live until one has finished.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "request.h"

namespace roundel::python {
namespace {

roundel_options options_of(const std::string& name, int32_t process_set, int32_t completion) {
  return {sizeof(roundel_options), name.c_str(), process_set, 0, completion, 0, 0};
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
                                       0,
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
  request->results->received_splits.resize(
      send ? send->size() : std::max(roundel_process_set_size(context.get(), process_set), 0));
  const roundel_splits splits{sizeof(roundel_splits), request->results->received_splits.size(),
                              send ? send->data() : nullptr, request->results->received_splits.data()};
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
  const roundel_options unnamed{sizeof(roundel_options), nullptr, process_set, 0, 0, 0, 0};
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
      .def("wait_for", &Request::wait_for)
      .def("notify", &Request::notify)
      .def_prop_ro("source", [](const Request& self) { return self.results->source; })
      .def_prop_ro("received_splits", [](const Request& self) { return self.results->received_splits; });
  context.def("reduce", reduce)
      .def("allgather", allgather)
      .def("alltoall", alltoall, nb::arg("input"), nb::arg("send").none(), nb::arg("allocate"),
           nb::arg("name"), nb::arg("process_set"), nb::arg("completion"), nb::arg("blocks"))
      .def("broadcast", broadcast)
      .def("barrier", barrier)
      .def("join", join);
}

}  // namespace roundel::python
