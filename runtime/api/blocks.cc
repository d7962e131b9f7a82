// The C functions for the collectives in which the caller knows every size, and gives the output.
#include "runtime/api/arguments.h"
#include "runtime/api/submit.h"

namespace roundel::runtime::api {
namespace {

auto reduce(const roundel_tensor* input, const roundel_tensor* output, int32_t root,
            const roundel_reduce_options* options) {
  return [=](Target& target, Operation& operation) {
    const auto& layout = target.choose_set(read_options(Kind::kReduce, options, operation));
    const bool is_root = read_root(layout, root, operation);
    read_inputs(input, 1, operation);
    if (is_root) read_outputs(output, layout.size(), target.position(), operation);
  };
}

/// `own` is this member's block, and `whole` has those of all. There is no root in an allgather.
auto blocks(Kind kind, const roundel_tensor* own, const roundel_tensor* whole, int32_t root,
            const roundel_options* options) {
  return [=](Target& target, Operation& operation) {
    const auto& layout = target.choose_set(read_options(kind, options, operation));
    const bool has_whole = kind == Kind::kAllgatherInto || read_root(layout, root, operation);
    read_inputs(own, 1, operation);
    std::byte* memory = has_whole ? read_whole(whole, layout.size(), target.position(), operation) : nullptr;
    Buffers& buffers = operation.buffers[0];
    if (kind != Kind::kScatter) {
      buffers.output = memory;
    } else {
      make_output(buffers);
      buffers.input = memory;
    }
  };
}

auto alltoall_into(const roundel_tensor* input, const int64_t* send_splits, const roundel_tensor* output,
                   const int64_t* receive_splits, const roundel_options* options) {
  return [=](Target& target, Operation& operation) {
    const auto& layout = target.choose_set(read_options(Kind::kAlltoallInto, options, operation));
    read_inputs(input, 1, operation);
    read_exchange(send_splits, output, receive_splits, layout.size(), operation);
  };
}

}  // namespace
}  // namespace roundel::runtime::api

namespace api = roundel::runtime::api;
using roundel::runtime::Kind;

roundel_status roundel_reduce(roundel_context* context, const roundel_tensor* input,
                              const roundel_tensor* output, int32_t root_rank,
                              const roundel_reduce_options* options) {
  return api::run_blocking(context, api::reduce(input, output, root_rank, options));
}

roundel_status roundel_reduce_async(roundel_context* context, const roundel_tensor* input,
                                    const roundel_tensor* output, int32_t root_rank,
                                    const roundel_reduce_options* options, roundel_request** request) {
  return api::start_request(context, request, api::reduce(input, output, root_rank, options));
}

roundel_status roundel_allgather_into(roundel_context* context, const roundel_tensor* input,
                                      const roundel_tensor* output, const roundel_options* options) {
  return api::run_blocking(context, api::blocks(Kind::kAllgatherInto, input, output, 0, options));
}

roundel_status roundel_allgather_into_async(roundel_context* context, const roundel_tensor* input,
                                            const roundel_tensor* output, const roundel_options* options,
                                            roundel_request** request) {
  return api::start_request(context, request, api::blocks(Kind::kAllgatherInto, input, output, 0, options));
}

roundel_status roundel_gather(roundel_context* context, const roundel_tensor* input,
                              const roundel_tensor* output, int32_t root_rank,
                              const roundel_options* options) {
  return api::run_blocking(context, api::blocks(Kind::kGather, input, output, root_rank, options));
}

roundel_status roundel_gather_async(roundel_context* context, const roundel_tensor* input,
                                    const roundel_tensor* output, int32_t root_rank,
                                    const roundel_options* options, roundel_request** request) {
  return api::start_request(context, request, api::blocks(Kind::kGather, input, output, root_rank, options));
}

roundel_status roundel_scatter(roundel_context* context, const roundel_tensor* input,
                               const roundel_tensor* output, int32_t root_rank,
                               const roundel_options* options) {
  return api::run_blocking(context, api::blocks(Kind::kScatter, output, input, root_rank, options));
}

roundel_status roundel_scatter_async(roundel_context* context, const roundel_tensor* input,
                                     const roundel_tensor* output, int32_t root_rank,
                                     const roundel_options* options, roundel_request** request) {
  return api::start_request(context, request, api::blocks(Kind::kScatter, output, input, root_rank, options));
}

roundel_status roundel_alltoall_into(roundel_context* context, const roundel_tensor* input,
                                     const int64_t* send_splits, const roundel_tensor* output,
                                     const int64_t* receive_splits, const roundel_options* options) {
  return api::run_blocking(context, api::alltoall_into(input, send_splits, output, receive_splits, options));
}

roundel_status roundel_alltoall_into_async(roundel_context* context, const roundel_tensor* input,
                                           const int64_t* send_splits, const roundel_tensor* output,
                                           const int64_t* receive_splits, const roundel_options* options,
                                           roundel_request** request) {
  return api::start_request(context, request,
                            api::alltoall_into(input, send_splits, output, receive_splits, options));
}
