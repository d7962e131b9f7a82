// The C functions for a context as a whole.
#include "collectives/nccl/memory.h"
#include "runtime/agent/control_channel.h"
#include "runtime/api/arguments.h"
#include "runtime/api/handles.h"

using roundel::runtime::RankInfo;
namespace api = roundel::runtime::api;

namespace {

int32_t ask_place(const roundel_context* context, int RankInfo::*field) {
  return context == nullptr ? -1 : context->worker.rank_info().*field;
}

}  // namespace

const char* roundel_version(void) { return ROUNDEL_VERSION; }

roundel_status roundel_init(const roundel_init_options* options, roundel_context** context) {
  return api::guarded([&] {
    api::required(context, "context") = nullptr;
    static constexpr roundel_init_options kDefaults = ROUNDEL_INIT_OPTIONS_INIT;
    const roundel_init_options& given = api::read_struct(options, kDefaults, "roundel_init_options");
    roundel::runtime::Context::Settings settings;
    if (given.fusion_threshold_bytes >= 0) settings.fusion_threshold = given.fusion_threshold_bytes;
    for (size_t i = 0; i < given.process_set_count; ++i) {
      const roundel_ranks& set = (&api::required(given.process_sets, "process_sets"))[i];
      settings.sets.at_init.push_back(api::read_ranks(set.ranks, set.count));
    }
    *context = new roundel_context(settings);
  });
}

void roundel_shutdown(roundel_context* context) {
  if (context != nullptr && context->birthplace.is_here()) delete context;
}

void roundel_abort(roundel_context* context, const char* reason) {
  if (context == nullptr) return;
  api::guarded([&] {
    auto* member = api::worker_of(context).context_if_any();
    if (member != nullptr) member->abort(reason == nullptr ? "no reason was given" : reason);
  });
}

int32_t roundel_is_aborted(const roundel_context* context) {
  auto* member = context == nullptr ? nullptr : context->worker.context_if_any();
  return member != nullptr && member->abort_state().ended() ? 1 : 0;
}

roundel_status roundel_synchronize(roundel_context* context) {
  return api::guarded([&] {
    if (auto* member = api::worker_of(context).context_if_any()) member->gpu().synchronize();
  });
}

roundel_status roundel_gpu_of(const void* memory, int32_t* device_index) {
  return api::guarded(
      [&] { api::required(device_index, "device_index") = roundel::collectives::nccl::gpu_of(memory); });
}

int32_t roundel_rank(const roundel_context* context) { return ask_place(context, &RankInfo::rank); }
int32_t roundel_size(const roundel_context* context) { return ask_place(context, &RankInfo::size); }
int32_t roundel_local_rank(const roundel_context* context) {
  return ask_place(context, &RankInfo::local_rank);
}
int32_t roundel_local_size(const roundel_context* context) {
  return ask_place(context, &RankInfo::local_size);
}
int32_t roundel_cross_rank(const roundel_context* context) {
  return ask_place(context, &RankInfo::cross_rank);
}
int32_t roundel_cross_size(const roundel_context* context) {
  return ask_place(context, &RankInfo::cross_size);
}

int32_t roundel_is_homogeneous(const roundel_context* context) {
  if (context == nullptr) return -1;
  if (const auto* member = context->worker.context_if_any())
    return member->topology().is_homogeneous() ? 1 : 0;
  const RankInfo planned = context->worker.rank_info();
  return planned.size == planned.local_size * planned.cross_size ? 1 : 0;
}

roundel_status roundel_provide_stacks(roundel_describe_stacks describe, void* user) {
  return api::guarded([&] {
    if (describe == nullptr) roundel::refuse("'describe' must not be NULL");
    roundel::runtime::ControlChannel::get().set_describe_stacks([=] {
      const char* text = describe(user);
      return std::string(text == nullptr ? "" : text);
    });
  });
}

roundel_status roundel_timeline_start(roundel_context* context, const char* path, int32_t mark_cycles) {
  return api::guarded(
      [&] { api::worker_of(context).timeline().start(&api::required(path, "path"), mark_cycles != 0); });
}

roundel_status roundel_timeline_stop(roundel_context* context) {
  return api::guarded([&] { api::worker_of(context).timeline().stop(); });
}
