// The C functions for elastic training.
#include <roundel/elastic.h>

#include <cstring>

#include "runtime/api/arguments.h"
#include "runtime/api/handles.h"
#include "runtime/elastic/shuffle.h"
#include "runtime/elastic/state.h"
#include "runtime/engine/execution/reductions.h"
#include "runtime/support/printable.h"

using namespace roundel::runtime;
using roundel::Failure;
using roundel::refuse;

struct roundel_state {
  explicit roundel_state(Worker& worker) : state(worker) {}

  api::Birthplace birthplace;
  State state;
};

namespace {

State& usable(roundel_state* handle) {
  api::required(handle, "state").birthplace.require_here();
  return handle->state;
}

std::string read_entry_name(const char* given) {
  std::string name(given, ::strnlen(&api::required(given, "name"), ROUNDEL_MAX_NAME_BYTES + 1));
  if (name.empty() || name.size() > ROUNDEL_MAX_NAME_BYTES)
    refuse("a name in the state must have 1 to ", int{ROUNDEL_MAX_NAME_BYTES}, " bytes");
  return name;
}

Registry::Tensor read_tensor(const roundel_tensor* tensor) {
  TensorType type = api::read_checked_type(tensor, "tensor", true);
  if (static_cast<int>(type.element) >= roundel::collectives::kArithmeticTypes) {
    refuse("the state takes no ", name_of(type.element),
           "; register complex numbers as pairs of floats, and float8 as uint8");
  }
  return {std::move(type), static_cast<std::byte*>(tensor->data), tensor->device_index, tensor->stream};
}

void require_success(int32_t result, const char* callback, const std::string& name) {
  if (result != 0)
    refuse("the program's '", callback, "' for ", roundel::runtime::in_quotes(name), " failed with ", result);
}

template <class Body>
roundel_status step(Body body) {
  bool changes = false;
  const roundel_status status = api::guarded([&] { changes = body(); });
  return changes ? api::report(Failure(Failure::Kind::kHostsChanged,
                                       "workers are joining or leaving; call roundel_state_recover"))
                 : status;
}

Registry::Object read_object(const std::string& key, const roundel_object* object) {
  const roundel_object given = api::read_struct(object, api::required(object, "object"), "roundel_object");
  if (given.save == nullptr || given.load == nullptr)
    refuse("the object's 'save' and 'load' must not be NULL");
  const auto save = [given, key] {
    const void* data = nullptr;
    size_t bytes = 0;
    require_success(given.save(given.user, &data, &bytes), "save", key);
    if (bytes != 0) api::required(static_cast<const char*>(data), "data");
    return std::span(static_cast<const std::byte*>(data), bytes);
  };
  const auto load = [given, key](std::span<const std::byte> bytes) {
    require_success(given.load(given.user, bytes.data(), bytes.size()), "load", key);
  };
  return {save, load};
}

roundel::checkpoint::Placement read_placement(const TensorType& type, const int64_t* whole,
                                              const int64_t* offset) {
  const size_t axes = type.shape.size();
  if (axes == 0) return {};
  roundel::checkpoint::Placement placement{{&api::required(whole, "whole"), whole + axes},
                                           {&api::required(offset, "offset"), offset + axes}};
  size_t bytes = roundel::collectives::size_of(type.element);
  for (size_t axis = 0; axis < axes; ++axis) {
    // Frameworks put an empty shard anywhere.
    if (type.bytes() == 0) placement.offset[axis] = 0;
    if (whole[axis] < 0 || placement.offset[axis] < 0 ||
        placement.offset[axis] > whole[axis] - type.shape[axis] ||
        __builtin_mul_overflow(bytes, whole[axis], &bytes)) {
      refuse("a shard of ", type.shape_text(), " at ", offset[axis], " along dimension ", axis,
             " does not lie within ", TensorType{type.element, placement.whole}.shape_text());
    }
  }
  return placement;
}

/// `read` takes the name, and gives the item.
template <class Read>
roundel_status track(roundel_state* handle, const char* name, Registry Registries::*scope, Read read) {
  return api::guarded([&] {
    State& state = usable(handle);
    if (scope != &Registries::replicated)
      state.require_partitioned("a shard, or an entry of one rank's own,");
    const std::string key = read_entry_name(name);
    Registry::Item item = read(key);
    state.registries().forget(key);
    (state.registries().*scope).track(key, std::move(item));
  });
}

}  // namespace

int32_t roundel_is_elastic(const roundel_context* context) {
  return context != nullptr && context->worker.is_elastic() ? 1 : 0;
}

int32_t roundel_was_misplaced(const roundel_context* context) {
  return context != nullptr && context->worker.was_misplaced() ? 1 : 0;
}

roundel_status roundel_rejoin(roundel_context* context) {
  return api::guarded([&] { api::worker_of(context).rejoin(); });
}

roundel_status roundel_training_begin(void) {
  return api::guarded([] { ControlChannel::get().begin_training(); });
}

roundel_status roundel_training_end(int32_t has_finished) {
  return api::guarded([&] { ControlChannel::get().end_training(has_finished != 0); });
}

roundel_status roundel_state_create(roundel_context* context, roundel_state** state) {
  return api::guarded([&] {
    api::required(state, "state") = nullptr;
    *state = new roundel_state(api::worker_of(context));
  });
}

void roundel_state_free(roundel_state* state) {
  if (state == nullptr || !state->birthplace.is_here()) return;
  api::is_in_update = false;
  delete state;
}

roundel_status roundel_state_track(roundel_state* state, const char* name, const roundel_tensor* tensor) {
  return track(state, name, &Registries::replicated,
               [&](const std::string& /*key*/) { return read_tensor(tensor); });
}

roundel_status roundel_state_track_object(roundel_state* state, const char* name,
                                          const roundel_object* object) {
  return track(state, name, &Registries::replicated,
               [&](const std::string& key) { return read_object(key, object); });
}

roundel_status roundel_state_track_shard(roundel_state* state, const char* name, const roundel_tensor* tensor,
                                         const int64_t* whole, const int64_t* offset) {
  return track(state, name, &Registries::shards, [&](const std::string& /*key*/) {
    Registry::Tensor shard = read_tensor(tensor);
    shard.placement = read_placement(shard.type, whole, offset);
    return shard;
  });
}

roundel_status roundel_state_track_per_rank(roundel_state* state, const char* name,
                                            const roundel_tensor* tensor) {
  return track(state, name, &Registries::per_rank,
               [&](const std::string& /*key*/) { return read_tensor(tensor); });
}

roundel_status roundel_state_track_per_rank_object(roundel_state* state, const char* name,
                                                   const roundel_object* object) {
  return track(state, name, &Registries::per_rank,
               [&](const std::string& key) { return read_object(key, object); });
}

roundel_status roundel_state_forget(roundel_state* state, const char* name) {
  return api::guarded([&] { usable(state).registries().forget(read_entry_name(name)); });
}

roundel_status roundel_state_on_missing(roundel_state* state, roundel_provide provide, void* user) {
  return api::guarded([&] {
    Registry& registry = usable(state).registries().replicated;
    if (provide == nullptr) return registry.set_provider(nullptr);
    registry.set_provider([=](const std::string& name, const TensorType& type) {
      roundel_tensor tensor = api::tensor_of(type);
      require_success(provide(user, name.c_str(), &tensor), "provide", name);
      return read_tensor(&tensor);
    });
  });
}

roundel_status roundel_state_set_completion(roundel_state* state, roundel_completion completion) {
  return api::guarded([&] { usable(state).set_completion(api::read_completion(completion)); });
}

roundel_status roundel_state_sync(roundel_state* state) {
  return api::guarded([&] { usable(state).sync(); });
}

roundel_status roundel_state_commit(roundel_state* state) {
  return step([&] { return usable(state).step(true); });
}
roundel_status roundel_state_check(roundel_state* state) {
  return step([&] { return usable(state).step(false); });
}

roundel_status roundel_state_restore(roundel_state* state) {
  return api::guarded([&] { usable(state).restore(); });
}

roundel_status roundel_state_recover(roundel_state* state) {
  return api::guarded([&] { usable(state).recover(); });
}

uint64_t roundel_state_sequence(const roundel_state* state) {
  return state == nullptr ? 0 : state->state.sequence();
}

int32_t roundel_state_needs_reset(const roundel_state* state) {
  return state != nullptr && state->state.needs_reset() ? 1 : 0;
}

roundel_status roundel_state_join(roundel_state* state) {
  return api::guarded([&] { usable(state).join(); });
}

roundel_status roundel_state_load_objects(roundel_state* state) {
  return api::guarded([&] { usable(state).load_objects(); });
}

roundel_status roundel_state_load_tensors(roundel_state* state) {
  return api::guarded([&] { usable(state).load_tensors(); });
}

int32_t roundel_state_is_new_rank(const roundel_state* state) {
  return state != nullptr && state->state.is_new_rank() ? 1 : 0;
}

roundel_status roundel_state_begin_update(roundel_state* state) {
  return api::guarded([&] {
    usable(state).begin_update();
    api::is_in_update = state->state.is_updating_in_place();
  });
}

roundel_status roundel_state_end_update(roundel_state* state, int32_t is_complete) {
  api::is_in_update = false;
  return step([&] { return usable(state).end_update(is_complete != 0); });
}

roundel_status roundel_state_detach(roundel_state* state, int32_t is_intact) {
  return api::guarded([&] { usable(state).detach(is_intact != 0); });
}

int32_t roundel_state_is_in_place(const roundel_state* state) {
  return state != nullptr && state->state.is_in_place() ? 1 : 0;
}

roundel_status roundel_checkpoint_read(const char* path, roundel_provide provide, void* user) {
  return api::guarded([&] {
    if (provide == nullptr) refuse("'provide' must not be NULL");
    const auto file = roundel::checkpoint::open_whole(&api::required(path, "path"));
    file.read_all([&](size_t number) {
      const roundel::checkpoint::Entry& entry = file.entries()[number];
      const TensorType type{static_cast<DataType>(entry.element), entry.shape};
      roundel_tensor tensor = api::tensor_of(type);
      require_success(provide(user, entry.name.c_str(), &tensor), "provide", entry.name);
      if (api::read_checked_type(&tensor, "tensor") != type)
        refuse("the program's 'provide' must give ", in_quotes(entry.name),
               " host memory, and change no more");
      return std::span(static_cast<std::byte*>(tensor.data), entry.bytes());
    });
  });
}

roundel_status roundel_sampler_deal(const roundel_context* context, roundel_sampler* sampler, size_t batch,
                                    uint64_t* samples, size_t* count) {
  return api::guarded([&] {
    const RankInfo place = api::required(context, "context").worker.rank_info();
    const auto [size, total, seed, epoch, dealt, shuffles] =
        api::read_struct(sampler, api::required(sampler, "sampler"), "roundel_sampler");
    if (total == 0 || total > INT64_MAX || dealt >= total || batch == 0) {
      refuse("cannot deal a batch of ", batch, " from position ", dealt, " of ", total,
             " samples; both counts must be positive, and the position below the second");
    }
    const size_t length = std::min<uint64_t>(batch, total - dealt);
    const auto share = scattered_rows(length, place.size, place.rank);
    if (share.count > api::required(count, "count"))
      refuse("this rank's share has ", share.count, " samples, but there is room for ", *count);
    for (size_t i = 0; i < share.count; ++i) {
      const uint64_t position = dealt + share.first + i;
      (&api::required(samples, "samples"))[i] =
          shuffles != 0 ? shuffled(position, total, seed, epoch) : position;
    }
    *count = share.count;
    sampler->dealt = (dealt + length) % total;
    sampler->epoch += sampler->dealt == 0 ? 1 : 0;
  });
}
