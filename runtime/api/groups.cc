// The C functions for named groups.
#include <cstddef>
#include <cstring>

#include "runtime/api/arguments.h"
#include "runtime/api/submit.h"

namespace roundel::runtime::api {
namespace {

auto destruction(int32_t group) {
  return [=](Target& target, Operation& operation) {
    if (group < Groups::kFirstId)
      refuse(group, " is no group's id; a process set is removed with roundel_process_set_remove");
    roundel_options options = ROUNDEL_OPTIONS_INIT;
    options.process_set = group;
    target.choose_set(read_options(Kind::kDestroy, &options, operation));
    read_inputs(nullptr, 0, operation);
  };
}

}  // namespace
}  // namespace roundel::runtime::api

namespace api = roundel::runtime::api;

roundel_status roundel_group_create(roundel_context* context, const char* name, const int32_t* ranks,
                                    size_t count, const roundel_group_options* options, int32_t* group) {
  return api::guarded([&] {
    int32_t& result = api::required(group, "group");
    roundel_group_options defaults = ROUNDEL_GROUP_OPTIONS_INIT;
    const roundel_group_options& given = api::read_grown(
        options, defaults, {offsetof(roundel_group_options, reproducible)}, "roundel_group_options");
    const size_t length = ::strnlen(&api::required(name, "name"), ROUNDEL_MAX_NAME_BYTES + 1);
    if (length == 0 || length > ROUNDEL_MAX_NAME_BYTES)
      roundel::refuse("a group's name must have 1 to ", int{ROUNDEL_MAX_NAME_BYTES}, " bytes");
    roundel::runtime::Context& member = api::usable(context);
    if (member.is_alone())
      roundel::refuse("a worker that joins a running job can create a group only after the state's sync");
    result = member.groups().create({name, api::read_ranks(ranks, count), given.ordered != 0,
                                     given.reproducible != 0, api::read_timeout(given.timeout_ms)});
  });
}

roundel_status roundel_group_destroy(roundel_context* context, int32_t group) {
  const roundel_status status = api::run_blocking(context, api::destruction(group));
  return status != ROUNDEL_OK ? status : api::guarded([&] { api::usable(context).groups().reap(); });
}

roundel_status roundel_group_destroy_async(roundel_context* context, int32_t group,
                                           roundel_request** request) {
  return api::start_request(context, request, api::destruction(group));
}

roundel_status roundel_linger(roundel_context* context) {
  return api::guarded([&] {
    if (auto* member = api::worker_of(context).context_if_any()) member->groups().linger();
  });
}
