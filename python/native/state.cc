// The elastic state: tensors by name, and one string of bytes that says what they are.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "context.h"

namespace roundel::python {
namespace {

/// The bytes of an object in the state.
struct Metadata {
  std::string saved;
  std::optional<std::string> loaded;

  [[nodiscard]] roundel_object object() { return {sizeof(roundel_object), save, load, this}; }

  [[nodiscard]] nb::object take() {
    const std::optional<std::string> bytes = std::exchange(loaded, std::nullopt);
    return bytes ? nb::object(nb::bytes(bytes->data(), bytes->size())) : nb::none();
  }

  static int32_t save(void* self, const void** data, size_t* bytes) {
    const std::string& metadata = static_cast<Metadata*>(self)->saved;
    *data = metadata.data();
    *bytes = metadata.size();
    return 0;
  }

  static int32_t load(void* self, const void* data, size_t bytes) {
    static_cast<Metadata*>(self)->loaded.emplace(static_cast<const char*>(data), bytes);
    return 0;
  }
};

class State {
 public:
  /// `provide` takes the name, shape and dtype of a tensor that is missing, and whether it was on a GPU. It
  /// gives a view.
  State(Context& context, nb::object provide) : context_(context), provide_(std::move(provide)) {
    check(roundel_state_create(Context::Use(context).get(), &handle_));
    check(roundel_state_set_completion(handle_, ROUNDEL_COMPLETE_AT_LAUNCH));
    const roundel_object metadata = metadata_.object();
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
  void set_metadata(const nb::bytes& bytes) { metadata_.saved.assign(bytes.c_str(), bytes.size()); }
  [[nodiscard]] uint64_t sequence() const { return roundel_state_sequence(handle_); }

  [[nodiscard]] bool needs_reset() const { return roundel_state_needs_reset(handle_) != 0; }

  /// Returns whether workers are joining or leaving, like the next.
  bool step(bool saves) {
    return vote([&] { return saves ? roundel_state_commit(handle_) : roundel_state_check(handle_); });
  }
  bool end_update(bool is_complete) {
    return vote([&] { return roundel_state_end_update(handle_, is_complete ? 1 : 0); });
  }

  /// Gives the metadata that the call has loaded, or None. An abort must not overlap a rejoin.
  nb::object call(roundel_status (*function)(roundel_state*)) {
    const Context::Use use(context_);
    const bool may_rejoin = function == roundel_state_recover || function == roundel_state_join;
    metadata_.loaded.reset();
    try {
      wait_in(may_rejoin ? nullptr : use.get(), [&] { return function(handle_); });
    } catch (const nb::python_error&) {
      if (setback_) std::rethrow_exception(std::exchange(setback_, nullptr));
      throw;
    }
    return metadata_.take();
  }

  void join_generation() {
    call(roundel_state_join);
    const roundel_object metadata = per_rank_metadata_.object();
    check(roundel_state_track_per_rank_object(handle_, "python.rank", &metadata));
  }
  void track_shard(const std::string& name, nb::handle view, const std::vector<int64_t>& whole,
                   const std::vector<int64_t>& offset) {
    const Tensors shard(nb::make_tuple(view));
    if (std::ssize(whole) != shard.data()->ndim || offset.size() != whole.size())
      throw nb::value_error("a shard, its whole and its offset must have the same dimensions");
    check(roundel_state_track_shard(handle_, name.c_str(), shard.data(), whole.data(), offset.data()));
  }
  void track_per_rank(const std::string& name, nb::handle view) {
    check(roundel_state_track_per_rank(handle_, name.c_str(), Tensors(nb::make_tuple(view)).data()));
  }
  void set_per_rank_metadata(const nb::bytes& bytes) {
    per_rank_metadata_.saved.assign(bytes.c_str(), bytes.size());
  }
  nb::tuple load_objects() {
    per_rank_metadata_.loaded.reset();
    const nb::object replicated = call(roundel_state_load_objects);
    return nb::make_tuple(replicated, per_rank_metadata_.take());
  }
  void detach(bool is_intact) {
    wait_in(nullptr, [&] { return roundel_state_detach(handle_, is_intact ? 1 : 0); });
  }
  [[nodiscard]] bool is_new_rank() const { return roundel_state_is_new_rank(handle_) != 0; }
  [[nodiscard]] bool is_in_place() const { return roundel_state_is_in_place(handle_) != 0; }

 private:
  template <class Call>
  bool vote(Call function) {
    bool changes = false;
    const Context::Use use(context_);
    wait_in(use.get(), [&] {
      const roundel_status status = function();
      changes = status == ROUNDEL_HOSTS_CHANGED;
      return changes ? ROUNDEL_OK : status;
    });
    return changes;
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
  Metadata metadata_;
  Metadata per_rank_metadata_;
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

/// This rank's share of the batch at that position.
std::vector<uint64_t> deal(const Context& context, uint64_t samples, uint64_t seed, uint64_t epoch,
                           uint64_t dealt, bool shuffles, size_t batch) {
  roundel_sampler sampler{sizeof sampler, samples, seed, epoch, dealt, shuffles ? 1U : 0U};
  std::vector<uint64_t> share(std::min<uint64_t>(batch, samples));
  size_t count = share.size();
  check(roundel_sampler_deal(context.get(), &sampler, batch, share.data(), &count));
  share.resize(count);
  return share;
}

}  // namespace

void bind_state(nb::module_& module) {
  module.def("begin_training", [] { check(roundel_training_begin()); });
  module.def("end_training", [](bool has_finished) { check(roundel_training_end(has_finished ? 1 : 0)); });
  module.def("watch_for_sigterm", watch_for_sigterm);
  module.def("has_had_sigterm", has_had_sigterm);
  module.def("read_checkpoint", read_checkpoint);
  module.def("deal", deal);
  nb::class_<State>(module, "State")
      .def(nb::init<Context&, nb::object>(), nb::keep_alive<1, 2>())
      .def("close", &State::close)
      .def("track", &State::track)
      .def("forget", &State::forget)
      .def("set_metadata", &State::set_metadata)
      .def("sequence", &State::sequence)
      .def("needs_reset", &State::needs_reset)
      .def("step", &State::step)
      .def("join", &State::join_generation)
      .def("track_shard", &State::track_shard)
      .def("track_per_rank", &State::track_per_rank)
      .def("set_per_rank_metadata", &State::set_per_rank_metadata)
      .def("load_objects", &State::load_objects)
      .def("load_tensors", [](State& state) { state.call(roundel_state_load_tensors); })
      .def("is_new_rank", &State::is_new_rank)
      .def("begin_update", [](State& state) { state.call(roundel_state_begin_update); })
      .def("end_update", &State::end_update)
      .def("detach", &State::detach)
      .def("is_in_place", &State::is_in_place)
      .def("sync", [](State& state) { return state.call(roundel_state_sync); })
      .def("restore", [](State& state) { return state.call(roundel_state_restore); })
      .def("recover", [](State& state) { return state.call(roundel_state_recover); });
}

}  // namespace roundel::python
