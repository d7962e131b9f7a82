// The C functions for process sets.
#include "runtime/api/arguments.h"
#include "runtime/api/handles.h"

namespace api = roundel::runtime::api;
using roundel::runtime::Worker;

namespace {

int32_t ask(const roundel_context* context, int (Worker::*question)(int) const, int32_t process_set) {
  int32_t answer = -1;
  if (context == nullptr || !context->birthplace.is_here()) return answer;
  api::guarded([&] { answer = (context->worker.*question)(process_set); });
  return answer;
}

}  // namespace

roundel_status roundel_process_set_add(roundel_context* context, const int32_t* ranks, size_t count,
                                       int32_t* process_set) {
  return api::guarded([&] {
    int32_t& result = api::required(process_set, "process_set");
    result = api::worker_of(context).add_set(api::read_ranks(ranks, count));
  });
}

roundel_status roundel_process_set_remove(roundel_context* context, int32_t process_set) {
  return api::guarded([&] { api::worker_of(context).remove_set(process_set); });
}

int32_t roundel_process_set_size(const roundel_context* context, int32_t process_set) {
  return ask(context, &Worker::set_size, process_set);
}

int32_t roundel_process_set_rank(const roundel_context* context, int32_t process_set) {
  return ask(context, &Worker::set_position, process_set);
}
