// The C functions that submit collective operations.
#include "runtime/api/arguments.h"
#include "runtime/api/submit.h"

namespace roundel::runtime::api {
namespace {

using EngineHandle = const std::shared_ptr<Engine>&;

auto allreduce(const roundel_tensor* input, const roundel_tensor* output,
               const roundel_reduce_options* options) {
  return [=](Context& context, Operation& operation) -> EngineHandle {
    const int process_set = read_options(Kind::kAllreduce, options, operation);
    read_tensor_pair(input, output, operation);
    return context.engine(process_set);
  };
}

auto broadcast(const roundel_tensor* input, const roundel_tensor* output, int32_t root,
               const roundel_options* options) {
  return [=](Context& context, Operation& operation) -> EngineHandle {
    EngineHandle engine = context.engine(read_options(Kind::kBroadcast, options, operation));
    if (engine->layout().member_of(root) < 0) {
      refuse("the root is rank ", root, ", but this broadcast is among ",
             list_ranks(engine->layout().ranks()));
    }
    operation.description.terms.root = root;
    read_tensor_pair(input, output, operation);
    return engine;
  };
}

auto barrier(const roundel_options* options) {
  return [=](Context& context, Operation& operation) -> EngineHandle {
    clear_tensors(operation);
    return context.engine(read_options(Kind::kBarrier, options, operation));
  };
}

}  // namespace
}  // namespace roundel::runtime::api

namespace api = roundel::runtime::api;

roundel_status roundel_allreduce(roundel_context* context, const roundel_tensor* input,
                                 const roundel_tensor* output, const roundel_reduce_options* options) {
  return api::run_blocking(context, api::allreduce(input, output, options));
}

roundel_status roundel_allreduce_async(roundel_context* context, const roundel_tensor* input,
                                       const roundel_tensor* output, const roundel_reduce_options* options,
                                       roundel_request** request) {
  return api::start_request(context, request, api::allreduce(input, output, options));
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
  return api::run_blocking(context, api::barrier(options));
}

roundel_status roundel_barrier_async(roundel_context* context, const roundel_options* options,
                                     roundel_request** request) {
  return api::start_request(context, request, api::barrier(options));
}
