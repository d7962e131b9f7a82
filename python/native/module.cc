// roundel._native: the C API for the package's own use. roundel/_native.pyi has its types.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <string>

#include "context.h"

namespace roundel::python {
namespace {

/// Memory from roundel_alloc.
class SharedMemory {
 public:
  SharedMemory(Context& context, size_t bytes) {
    const Context::Use use(context);
    wait_in(nullptr, [&] { return roundel_alloc(use.get(), bytes, &memory_); });
  }
  SharedMemory(const SharedMemory&) = delete;
  SharedMemory& operator=(const SharedMemory&) = delete;
  ~SharedMemory() { (void)roundel_free(memory_); }

  [[nodiscard]] uintptr_t address() const { return reinterpret_cast<uintptr_t>(memory_); }

 private:
  void* memory_ = nullptr;
};

template <auto Function, class... Arguments>
int32_t ask(const Context& context, Arguments... arguments) {
  return Function(context.get(), arguments...);
}

template <auto Function, class... Arguments>
void run(Context& context, Arguments... arguments) {
  const Context::Use use(context);
  wait_in(use.get(), [&] { return Function(use.get(), arguments...); });
}

int32_t add_process_set(Context& context, const std::vector<int32_t>& ranks) {
  int32_t id = 0;
  run<roundel_process_set_add>(context, ranks.data(), ranks.size(), &id);
  return id;
}

/// `spans` has an address and a length for each piece of memory, in 8 bytes each. Gives them joined.
nb::bytes peek(const nb::bytes& spans) {
  std::string joined;
  std::array<uint64_t, 2> span{};
  for (size_t at = 0; at + sizeof span <= spans.size(); at += sizeof span) {
    std::memcpy(span.data(), spans.c_str() + at, sizeof span);
    joined.append(reinterpret_cast<const char*>(span[0]), span[1]);
  }
  return nb::bytes(joined.data(), joined.size());
}

/// Python has copied the variables before the library could restore those that a wrapper had cleared.
void show_restored_variables() {
  const nb::object known = nb::module_::import_("os").attr("environb");
  if (std::getenv("ROUNDEL_AGENT") == nullptr ||
      nb::cast<bool>(known.attr("__contains__")(nb::bytes("ROUNDEL_AGENT"))))
    return;
  const nb::dict all;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (const char* equals = std::strchr(*entry, '='); equals != nullptr && equals != *entry)
      all[nb::bytes(*entry, equals - *entry)] = nb::bytes(equals + 1);
  }
  known.attr("update")(all);
}

void bind(nb::module_& module) {
  // Objects that a daemon thread or an exception's traceback holds at the end are no leak of ours.
  nb::set_leak_warnings(false);
  set_main_thread(
      nb::cast<unsigned long>(nb::module_::import_("threading").attr("main_thread")().attr("ident")));
  module.attr("VERSION") = roundel_version();
  module.attr("NCCL_VERSION") = ROUNDEL_NCCL_VERSION;

  module.def("peek", peek);
  module.def("gpu_of", [](uintptr_t address) {
    int32_t gpu = -1;
    check(roundel_gpu_of(reinterpret_cast<const void*>(address), &gpu));
    return gpu;
  });

  nb::class_<Context> context(module, "Context");
  context.def(nb::init<const std::vector<std::vector<int32_t>>&>())
      .def("shutdown", &Context::shutdown)
      .def("shut_down_at_exit", &Context::shut_down_at_exit)
      .def("rank", ask<roundel_rank>)
      .def("size", ask<roundel_size>)
      .def("local_rank", ask<roundel_local_rank>)
      .def("local_size", ask<roundel_local_size>)
      .def("cross_rank", ask<roundel_cross_rank>)
      .def("cross_size", ask<roundel_cross_size>)
      .def("is_homogeneous", ask<roundel_is_homogeneous>)
      .def("is_elastic", ask<roundel_is_elastic>)
      .def("is_aborted", ask<roundel_is_aborted>)
      .def("abort",
           [](Context& self, const nb::bytes& reason) {
             const Context::Use use(self);
             const char* text = reason.c_str();
             const nb::gil_scoped_release unlocked;
             roundel_abort(use.get(), text);
           })
      .def("process_set_size", ask<roundel_process_set_size, int32_t>)
      .def("process_set_rank", ask<roundel_process_set_rank, int32_t>)
      .def("add_process_set", add_process_set)
      .def("remove_process_set", run<roundel_process_set_remove, int32_t>)
      .def("synchronize", run<roundel_synchronize>)
      .def("start_timeline", [](Context& self, const nb::bytes& path,
                                bool marks) { run<roundel_timeline_start>(self, path.c_str(), marks); })
      .def("stop_timeline", run<roundel_timeline_stop>);
  nb::class_<SharedMemory>(module, "SharedMemory")
      .def(nb::init<Context&, size_t>())
      .def_prop_ro("address", &SharedMemory::address);
  bind_operations(module, context);
  bind_groups(module);
  bind_state(module);
  // Under mpirun and the like, a worker gets its agent only in init.
  const auto catch_up_with_agent = [] {
    show_restored_variables();
    provide_stacks();
  };
  module.def("catch_up_with_agent", catch_up_with_agent);
  catch_up_with_agent();
}

}  // namespace
}  // namespace roundel::python

NB_MODULE(_native, module) { roundel::python::bind(module); }  // NOLINT: the macro's own code.
