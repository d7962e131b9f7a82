// The C functions that submit collective operations.
#include "runtime/api/arguments.h"
#include "runtime/api/submit.h"

namespace roundel::runtime::api {
namespace {

auto reduction(Kind kind, const roundel_tensor* inputs, const roundel_tensor* outputs, size_t count,
               const roundel_reduce_options* options) {
  return [=](Target& target, Operation& operation) {
    const auto& layout = target.choose_set(read_options(kind, options, operation));
    read_inputs(inputs, count, operation);
    read_outputs(outputs, layout.size(), target.position(), operation);
  };
}

auto allreduce(const roundel_tensor* inputs, const roundel_tensor* outputs, size_t count,
               const roundel_reduce_options* options) {
  return reduction(Kind::kAllreduce, inputs, outputs, count, options);
}

auto reducescatter(const roundel_tensor* inputs, const roundel_tensor* outputs, size_t count,
                   const roundel_reduce_options* options) {
  return reduction(Kind::kReducescatter, inputs, outputs, count, options);
}

auto allgather(const roundel_tensor* inputs, size_t count, const roundel_allocator* outputs,
               const roundel_options* options) {
  return [=](Target& target, Operation& operation) {
    target.choose_set(read_options(Kind::kAllgather, options, operation));
    read_inputs(inputs, count, operation);
    read_allocator(outputs, operation);
  };
}

auto alltoall(const roundel_tensor* input, const roundel_splits* splits, const roundel_allocator* output,
              const roundel_options* options) {
  return [=](Target& target, Operation& operation) {
    const auto& layout = target.choose_set(read_options(Kind::kAlltoall, options, operation));
    read_inputs(input, 1, operation);
    read_allocator(output, operation);
    read_splits(splits, layout.size(), operation);
  };
}

auto broadcast(const roundel_tensor* input, const roundel_tensor* output, int32_t root,
               const roundel_options* options) {
  return [=](Target& target, Operation& operation) {
    const auto& layout = target.choose_set(read_options(Kind::kBroadcast, options, operation));
    read_root(layout, root, operation);
    read_inputs(input, 1, operation);
    read_outputs(output, layout.size(), target.position(), operation);
  };
}

auto meeting(Kind kind, const roundel_options* options, int32_t* last_rank = nullptr) {
  return [=](Target& target, Operation& operation) {
    target.choose_set(read_options(kind, options, operation));
    if (kind == Kind::kJoin) operation.description.name.clear();
    read_inputs(nullptr, 0, operation);
    operation.last_to_join = last_rank;
  };
}

}  // namespace
}  // namespace roundel::runtime::api

namespace api = roundel::runtime::api;
using roundel::runtime::Kind;

roundel_status roundel_allreduce(roundel_context* context, const roundel_tensor* input,
                                 const roundel_tensor* output, const roundel_reduce_options* options) {
  return api::run_blocking(context, api::allreduce(input, output, 1, options));
}

roundel_status roundel_allreduce_async(roundel_context* context, const roundel_tensor* input,
                                       const roundel_tensor* output, const roundel_reduce_options* options,
                                       roundel_request** request) {
  return api::start_request(context, request, api::allreduce(input, output, 1, options));
}

roundel_status roundel_grouped_allreduce(roundel_context* context, const roundel_tensor* inputs,
                                         const roundel_tensor* outputs, size_t count,
                                         const roundel_reduce_options* options) {
  return api::run_blocking(context, api::allreduce(inputs, outputs, count, options));
}

roundel_status roundel_grouped_allreduce_async(roundel_context* context, const roundel_tensor* inputs,
                                               const roundel_tensor* outputs, size_t count,
                                               const roundel_reduce_options* options,
                                               roundel_request** request) {
  return api::start_request(context, request, api::allreduce(inputs, outputs, count, options));
}

roundel_status roundel_reducescatter(roundel_context* context, const roundel_tensor* input,
                                     const roundel_tensor* output, const roundel_reduce_options* options) {
  return api::run_blocking(context, api::reducescatter(input, output, 1, options));
}

roundel_status roundel_reducescatter_async(roundel_context* context, const roundel_tensor* input,
                                           const roundel_tensor* output,
                                           const roundel_reduce_options* options, roundel_request** request) {
  return api::start_request(context, request, api::reducescatter(input, output, 1, options));
}

roundel_status roundel_grouped_reducescatter(roundel_context* context, const roundel_tensor* inputs,
                                             const roundel_tensor* outputs, size_t count,
                                             const roundel_reduce_options* options) {
  return api::run_blocking(context, api::reducescatter(inputs, outputs, count, options));
}

roundel_status roundel_grouped_reducescatter_async(roundel_context* context, const roundel_tensor* inputs,
                                                   const roundel_tensor* outputs, size_t count,
                                                   const roundel_reduce_options* options,
                                                   roundel_request** request) {
  return api::start_request(context, request, api::reducescatter(inputs, outputs, count, options));
}

roundel_status roundel_allgather(roundel_context* context, const roundel_tensor* input,
                                 const roundel_allocator* output, const roundel_options* options) {
  return api::run_blocking(context, api::allgather(input, 1, output, options));
}

roundel_status roundel_allgather_async(roundel_context* context, const roundel_tensor* input,
                                       const roundel_allocator* output, const roundel_options* options,
                                       roundel_request** request) {
  return api::start_request(context, request, api::allgather(input, 1, output, options));
}

roundel_status roundel_grouped_allgather(roundel_context* context, const roundel_tensor* inputs, size_t count,
                                         const roundel_allocator* outputs, const roundel_options* options) {
  return api::run_blocking(context, api::allgather(inputs, count, outputs, options));
}

roundel_status roundel_grouped_allgather_async(roundel_context* context, const roundel_tensor* inputs,
                                               size_t count, const roundel_allocator* outputs,
                                               const roundel_options* options, roundel_request** request) {
  return api::start_request(context, request, api::allgather(inputs, count, outputs, options));
}

roundel_status roundel_alltoall(roundel_context* context, const roundel_tensor* input,
                                const roundel_splits* splits, const roundel_allocator* output,
                                const roundel_options* options) {
  return api::run_blocking(context, api::alltoall(input, splits, output, options));
}

roundel_status roundel_alltoall_async(roundel_context* context, const roundel_tensor* input,
                                      const roundel_splits* splits, const roundel_allocator* output,
                                      const roundel_options* options, roundel_request** request) {
  return api::start_request(context, request, api::alltoall(input, splits, output, options));
}

roundel_status roundel_broadcast(roundel_context* context, const roundel_tensor* input,
                                 const roundel_tensor* output, int32_t root_rank,
                                 const roundel_options* options) {
  return api::run_blocking(context, api::broadcast(input, output, root_rank, options));
}

roundel_status roundel_broadcast_async(roundel_context* context, const roundel_tensor* input,
                                       const roundel_tensor* output, int32_t root_rank,
                                       const roundel_options* options, roundel_request** request) {
  return api::start_request(context, request, api::broadcast(input, output, root_rank, options));
}

roundel_status roundel_barrier(roundel_context* context, const roundel_options* options) {
  return api::run_blocking(context, api::meeting(Kind::kBarrier, options));
}

roundel_status roundel_barrier_async(roundel_context* context, const roundel_options* options,
                                     roundel_request** request) {
  return api::start_request(context, request, api::meeting(Kind::kBarrier, options));
}

roundel_status roundel_join(roundel_context* context, const roundel_options* options, int32_t* last_rank) {
  return api::run_blocking(context, api::meeting(Kind::kJoin, options, last_rank));
}

roundel_status roundel_join_async(roundel_context* context, const roundel_options* options,
                                  int32_t* last_rank, roundel_request** request) {
  return api::start_request(context, request, api::meeting(Kind::kJoin, options, last_rank));
}
