// The elastic state: tensors by name, and one string of bytes that says what they are.
#include <nanobind/stl/string.h>

#include <optional>
#include <string>
#include <utility>

#include "context.h"

namespace roundel::python {
namespace {

class State {
 public:
  /// `provide` takes the name, shape and dtype of a tensor that is missing, and whether it was on a GPU. It
  /// gives a view.
  State(Context& context, nb::object provide) : context_(context), provide_(std::move(provide)) {
    check(roundel_state_create(Context::Use(context).get(), &handle_));
    check(roundel_state_set_completion(handle_, ROUNDEL_COMPLETE_AT_LAUNCH));
    const roundel_object metadata{sizeof(roundel_object), save, load, this};
    check(roundel_state_track_object(handle_, "python", &metadata));
    check(roundel_state_on_missing(handle_, make_missing, this));
  }
  State(const State&) = delete;
  State& operator=(const State&) = delete;

  /// It must come before the context's shutdown.
  void close() {
    roundel_state* handle = std::exchange(handle_, nullptr);
    provide_.reset();
    const nb::gil_scoped_release unlocked;
    roundel_state_free(handle);
  }

  void track(const std::string& name, nb::handle view) {
    check(roundel_state_track(handle_, name.c_str(), Tensors(nb::make_tuple(view)).data()));
  }
  void forget(const std::string& name) { check(roundel_state_forget(handle_, name.c_str())); }
  void set_metadata(const nb::bytes& bytes) { metadata_.assign(bytes.c_str(), bytes.size()); }
  [[nodiscard]] uint64_t sequence() const { return roundel_state_sequence(handle_); }

  [[nodiscard]] bool needs_reset() const { return roundel_state_needs_reset(handle_) != 0; }

  /// Returns whether workers are joining or leaving.
  bool step(bool saves) {
    bool changes = false;
    const Context::Use use(context_);
    wait_in(use.get(), [&] {
      const roundel_status status = saves ? roundel_state_commit(handle_) : roundel_state_check(handle_);
      changes = status == ROUNDEL_HOSTS_CHANGED;
      return changes ? ROUNDEL_OK : status;
    });
    return changes;
  }

  /// Gives the metadata that the call has loaded, or None. An abort must not overlap a rejoin.
  nb::object call(roundel_status (*function)(roundel_state*)) {
    const Context::Use use(context_);
    loaded_.reset();
    try {
      wait_in(function == roundel_state_recover ? nullptr : use.get(), [&] { return function(handle_); });
    } catch (const nb::python_error&) {
      if (setback_) std::rethrow_exception(std::exchange(setback_, nullptr));
      throw;
    }
    if (!loaded_) return nb::none();
    const std::string& metadata = *loaded_;
    return nb::bytes(metadata.data(), metadata.size());
  }

 private:
  static int32_t save(void* self, const void** data, size_t* bytes) {
    const std::string& metadata = static_cast<State*>(self)->metadata_;
    *data = metadata.data();
    *bytes = metadata.size();
    return 0;
  }

  static int32_t load(void* self, const void* data, size_t bytes) {
    static_cast<State*>(self)->loaded_.emplace(static_cast<const char*>(data), bytes);
    return 0;
  }

  static int32_t make_missing(void* user, const char* name, roundel_tensor* tensor) {
    State& self = *static_cast<State*>(user);
    const nb::gil_scoped_acquire locked;
    try {
      const Tensors made(nb::make_tuple(
          self.provide_(name, shape_of(*tensor), tensor->dtype, tensor->device_type == ROUNDEL_CUDA)));
      const int64_t* shape = tensor->shape;
      *tensor = *made.data();
      tensor->shape = shape;
      return 0;
    } catch (const std::exception&) {
      self.setback_ = std::current_exception();
      return 1;
    }
  }

  Context& context_;
  nb::object provide_;
  roundel_state* handle_ = nullptr;
  std::string metadata_;
  std::optional<std::string> loaded_;
  std::exception_ptr setback_;
};

/// `provide` takes an entry's name, shape and dtype, and gives the address of memory for it.
void read_checkpoint(const nb::bytes& path, const nb::object& provide) {
  struct Call {
    nb::handle provide;
    std::exception_ptr error;
  } call{provide, nullptr};
  const auto place = [](void* user, const char* name, roundel_tensor* tensor) {
    Call& own = *static_cast<Call*>(user);
    const nb::gil_scoped_acquire locked;
    try {
      tensor->data =
          reinterpret_cast<void*>(nb::cast<uintptr_t>(own.provide(name, shape_of(*tensor), tensor->dtype)));
      return 0;
    } catch (const std::exception&) {
      own.error = std::current_exception();
      return 1;
    }
  };
  const char* name = path.c_str();
  wait_in(nullptr, [&] {
    const roundel_status status = roundel_checkpoint_read(name, place, &call);
    return call.error ? ROUNDEL_OK : status;
  });
  if (call.error) std::rethrow_exception(call.error);
}

}  // namespace

void bind_state(nb::module_& module) {
  module.def("begin_training", [] { check(roundel_training_begin()); });
  module.def("end_training", [](bool has_finished) { check(roundel_training_end(has_finished ? 1 : 0)); });
  module.def("watch_for_sigterm", watch_for_sigterm);
  module.def("has_had_sigterm", has_had_sigterm);
  module.def("read_checkpoint", read_checkpoint);
  nb::class_<State>(module, "State")
      .def(nb::init<Context&, nb::object>(), nb::keep_alive<1, 2>())
      .def("close", &State::close)
      .def("track", &State::track)
      .def("forget", &State::forget)
      .def("set_metadata", &State::set_metadata)
      .def("sequence", &State::sequence)
      .def("needs_reset", &State::needs_reset)
      .def("step", &State::step)
      .def("sync", [](State& state) { return state.call(roundel_state_sync); })
      .def("restore", [](State& state) { return state.call(roundel_state_restore); })
      .def("recover", [](State& state) { return state.call(roundel_state_recover); });
}

}  // namespace roundel::python
